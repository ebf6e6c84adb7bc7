// A queue of text in a scratch file, for rows that come faster than Python takes them.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

namespace metalheap::trace {

// Borrows the descriptor. A failed call throws std::system_error.
class Overflow {
 public:
  explicit Overflow(int descriptor) : descriptor_(descriptor) { fstat(descriptor, &identity_); }

  bool is_empty() const { return start_ == end_; }

  void put(std::string_view text) {
    while (!text.empty()) {
      const ssize_t count = checked(pwrite(own(), text.data(), text.size(), end_));
      text.remove_prefix(static_cast<size_t>(count));
      end_ += count;
    }
  }

  // The oldest text, which may end in the middle of a row.
  std::string take(size_t most) {
    std::string text(std::min(most, static_cast<size_t>(end_ - start_)), '\0');
    text.resize(static_cast<size_t>(checked(pread(own(), text.data(), text.size(), start_))));
    start_ += static_cast<off_t>(text.size());
    if (is_empty() && ftruncate(own(), 0) == 0) start_ = end_ = 0;
    return text;
  }

 private:
  // The program may have closed the descriptor, and its number may be another file's by now.
  int own() const {
    struct stat now;
    const bool is_same = fstat(descriptor_, &now) == 0 && now.st_dev == identity_.st_dev &&
                         now.st_ino == identity_.st_ino;
    return is_same ? descriptor_ : -1;
  }

  static ssize_t checked(ssize_t count) {
    if (count > 0) return count;
    if (count < 0 && errno == EINTR) return 0;
    throw std::system_error(count < 0 ? errno : EIO, std::generic_category());
  }

  int descriptor_;
  struct stat identity_{};
  off_t start_ = 0, end_ = 0;
};

}  // namespace metalheap::trace
