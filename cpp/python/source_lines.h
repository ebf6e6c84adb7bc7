// Numbers for texts and for lines of Python code. Neither class has a lock.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "python_frames.h"

namespace metalheap::explain {

class Texts {
 public:
  using Number = uint32_t;

  // The empty text is 0.
  Texts() { number_of(""); }

  Number number_of(std::string_view text);
  const std::string& operator[](Number number) const { return texts_[number]; }

 private:
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, Number> numbers_;
};

// Whose code a file is, from the most telling.
enum class Origin { kUser, kPackage, kPlumbing };

class SourceLines {
 public:
  // 0 is no line.
  using Number = uint32_t;

  struct Line {
    std::string file;
    int number;
    std::string function;
    auto operator<=>(const Line&) const = default;
  };

  // A file has the origin of the first shell pattern that its path matches, or else is the user's.
  using Rules = std::vector<std::pair<std::string, Origin>>;

  void set_rules(Rules rules);
  Origin origin_of(const PythonFrame& frame) { return find(frame.code()).origin; }
  Number number_of(const PythonFrame& frame);
  const Line& operator[](Number number) const { return *lines_[number - 1]; }

 private:
  // Without the GIL a code object cannot be kept alive, and another may take its address. So what
  // is learnt of it holds only while the parts that it was learnt from are the same.
  struct Code {
    std::string raw_file;
    Origin origin;
    std::string raw_function, line_table;
    int first_line;
    std::unordered_map<int, Number> by_offset;
  };

  Code& find(PyCodeObject* code);

  Rules rules_;
  std::unordered_map<const PyCodeObject*, Code> codes_;
  // The same few frames are read for every block, and the map's lookups were most of that cost.
  std::array<std::pair<const PyCodeObject*, Code*>, 256> recent_codes_{};
  std::map<Line, Number> numbers_;
  std::vector<const Line*> lines_;
};

}  // namespace metalheap::explain
