// Turns CSV text into rows of integers. Python finds the header, and reads every unusual cell.
// No library would do: Arrow, Polars and NumPy refuse short rows or spaces before a quote, and
// pandas and Python's csv are slower.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trace.h"

namespace py = pybind11;

namespace metalheap::trace {
namespace {

enum class CellKind { kNumber, kName, kWord, kText };

bool is_blank(char letter) { return static_cast<unsigned char>(letter) <= ' '; }

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::optional<int64_t> plain_number(std::string_view text) {
  int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end || number < 0) return std::nullopt;
  return number;
}

bool equals_in_any_case(std::string_view text, std::string_view lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(),
                    [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a - 'A' + 'a' : a) == b; });
}

class CsvScanner {
 public:
  // Where a wanted column stands in the file, or -1 if it is absent, and how to read it.
  using Column = std::pair<int, CellKind>;

  CsvScanner(char separator, size_t width, std::vector<Column> columns,
             std::vector<std::string> words, py::function read_unusual, int64_t line)
      : separator_(separator),
        width_(width),
        columns_(std::move(columns)),
        words_(std::move(words)),
        read_unusual_(std::move(read_unusual)),
        line_(line) {}

  // Returns a row (the line number, then the columns) for each whole record, and the text left.
  py::tuple scan(std::string_view text) {
    std::vector<int64_t> values;
    while (const size_t length = split_record(text)) {
      append_row(values);
      line_ += std::count(text.begin(), text.begin() + length, '\n');
      text.remove_prefix(length);
    }
    const size_t row_size = columns_.size() + 1;
    return py::make_tuple(py::array_t<int64_t>({values.size() / row_size, row_size}, values.data()),
                          py::str(text.data(), text.size()));
  }

  int64_t line() const { return line_; }

 private:
  // Fills cells_ from the first record, and returns its length: 0 if it does not end in `text`.
  size_t split_record(std::string_view text) {
    cells_.clear();
    if (!text.empty() && text.front() == '#') return text.find('\n') + 1;
    size_t start = 0;
    bool is_quoted = false;
    bool opens_with_quote = false;
    for (size_t at = 0; at < text.size(); ++at) {
      const char letter = text[at];
      if (letter == '"') {
        opens_with_quote = opens_with_quote || trimmed(text.substr(start, at - start)).empty();
        is_quoted = opens_with_quote && !is_quoted;
      } else if (!is_quoted && (letter == separator_ || letter == '\n')) {
        std::string_view cell = trimmed(text.substr(start, at - start));
        if (opens_with_quote && cell.back() == '"') cell = trimmed(cell.substr(1, cell.size() - 2));
        cells_.push_back(cell);
        if (letter == '\n') return at + 1;
        start = at + 1;
        opens_with_quote = false;
      }
    }
    return 0;
  }

  std::string_view cell_at(int position) const {
    const auto index = static_cast<size_t>(position);
    return index < cells_.size() ? cells_[index] : std::string_view();
  }

  void append_row(std::vector<int64_t>& values) const {
    const auto is_empty = [&](const Column& column) { return cell_at(column.first).empty(); };
    if (std::all_of(columns_.begin(), columns_.end(), is_empty)) return;
    for (size_t extra = width_; extra < cells_.size(); ++extra) {
      if (!cells_[extra].empty()) fail_at(line_, "the row has more cells than the header");
    }
    values.push_back(line_);
    for (size_t column = 0; column < columns_.size(); ++column) values.push_back(read(column));
  }

  int64_t read(size_t column) const {
    const auto [position, kind] = columns_[column];
    const std::string_view cell = cell_at(position);
    if (cell.empty()) return kMissing;
    if (kind == CellKind::kWord) {
      for (size_t word = 0; word < words_.size(); ++word) {
        if (equals_in_any_case(cell, words_[word])) return static_cast<int64_t>(word);
      }
    } else if (kind != CellKind::kText) {
      if (const auto number = plain_number(cell)) return *number;
      if (kind == CellKind::kName) {
        return static_cast<int64_t>(std::hash<std::string_view>()(cell) >> 2) | kHashedName;
      }
    }
    return read_unusual_(line_, column, cell).cast<int64_t>();
  }

  char separator_;
  size_t width_;
  std::vector<Column> columns_;
  std::vector<std::string> words_;
  py::function read_unusual_;
  int64_t line_;
  std::vector<std::string_view> cells_;
};

}  // namespace

void bind_scanner(py::module_& module) {
  py::enum_<CellKind>(module, "CellKind")
      .value("NUMBER", CellKind::kNumber)
      .value("NAME", CellKind::kName)
      .value("WORD", CellKind::kWord)
      .value("TEXT", CellKind::kText);
  py::class_<CsvScanner>(module, "CsvScanner")
      .def(py::init<char, size_t, std::vector<CsvScanner::Column>, std::vector<std::string>,
                    py::function, int64_t>(),
           py::arg("separator"), py::arg("width"), py::arg("columns"), py::arg("words"),
           py::arg("read_unusual"), py::arg("line"))
      .def("scan", &CsvScanner::scan)
      .def_property_readonly("line", &CsvScanner::line);
}

}  // namespace metalheap::trace
