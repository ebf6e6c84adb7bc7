// A local socket that passes messages, each with at most one file descriptor.
#pragma once

#include <c10/util/Exception.h>
#include <c10/util/error.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>

namespace metalheap::cuda {

using Token = std::array<uint32_t, 4>;

inline Token random_token() {
  std::random_device source;
  return {source(), source(), source(), source()};
}

class Mailbox {
 public:
  // Its address is in Linux's abstract namespace, so it leaves no file behind.
  Mailbox() : socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    const Token name = random_token();
    address_.sun_family = AF_UNIX;
    snprintf(address_.sun_path + 1, sizeof address_.sun_path - 1, "metalheap-%x-%x-%x-%x", name[0],
             name[1], name[2], name[3]);
    if (socket_ >= 0 && bind(socket_, reinterpret_cast<sockaddr*>(&address_), sizeof address_) == 0)
      return;
    const std::string cause = c10::utils::str_error(errno);
    close(socket_);
    TORCH_CHECK(false, "metalheap cannot open a socket to share a CUDA tensor: ", cause);
  }

  Mailbox(const Mailbox&) = delete;
  ~Mailbox() { close(socket_); }

  const sockaddr_un& address() const { return address_; }

  void give_up_after(time_t seconds) {
    const timeval patience{seconds, 0};
    for (int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      setsockopt(socket_, SOL_SOCKET, option, &patience, sizeof patience);
    }
  }

  // Both return false with errno set. A `file` of -1 is none.
  template <typename Message>
  bool send(sockaddr_un to, Message message, int file = -1) {
    Envelope envelope(to, &message, sizeof message);
    if (file < 0) {
      envelope.header.msg_controllen = 0;
    } else {
      cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
      control->cmsg_len = CMSG_LEN(sizeof file);
      control->cmsg_level = SOL_SOCKET;
      control->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(control), &file, sizeof file);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_, &envelope.header, MSG_NOSIGNAL)) >= 0;
  }

  // The file is the caller's to close. One that comes unasked for is dropped.
  template <typename Message>
  bool receive(sockaddr_un& from, Message& message, int* file = nullptr) {
    Envelope envelope(from, &message, sizeof message);
    if (!file) envelope.header.msg_controllen = 0;
    if (TEMP_FAILURE_RETRY(recvmsg(socket_, &envelope.header, MSG_CMSG_CLOEXEC)) < 0) return false;
    if (const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header)) {
      std::memcpy(file, CMSG_DATA(control), sizeof *file);
    }
    return true;
  }

 private:
  struct Envelope {
    Envelope(sockaddr_un& peer, void* message, size_t size)
        : body{message, size}, header{&peer, sizeof peer, &body, 1, control, sizeof control, 0} {}
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
    iovec body;
    msghdr header;
  };

  int socket_;
  sockaddr_un address_{};
};

}  // namespace metalheap::cuda
