#include "source_lines.h"

#include <fnmatch.h>

#include <algorithm>

namespace metalheap::explain {

Texts::Number Texts::number_of(std::string_view text) {
  if (const auto found = numbers_.find(text); found != numbers_.end()) return found->second;
  const Number number = texts_.size();
  numbers_.emplace(texts_.emplace_back(text), number);
  return number;
}

void SourceLines::set_rules(Rules rules) {
  rules_ = std::move(rules);
  codes_.clear();
  recent_codes_ = {};
}

SourceLines::Number SourceLines::number_of(const PythonFrame& frame) {
  PyCodeObject* code = frame.code();
  Code& known = find(code);
  const std::string_view table(PyBytes_AS_STRING(code->co_linetable),
                               PyBytes_GET_SIZE(code->co_linetable));
  if (known.first_line != code->co_firstlineno || known.line_table != table ||
      known.raw_function != raw_text(code->co_name)) {
    known.by_offset.clear();
    known.first_line = code->co_firstlineno;
    known.line_table = table;
    known.raw_function = raw_text(code->co_name);
  }
  Number& number = known.by_offset[frame.offset()];
  if (number == 0) {
    const int line = PyCode_Addr2Line(code, frame.offset());
    const auto found =
        numbers_
            .try_emplace({to_utf8(code->co_filename), line > 0 ? line : known.first_line,
                          to_utf8(code->co_name)})
            .first;
    if (found->second == 0) {
      lines_.push_back(&found->first);
      found->second = lines_.size();
    }
    number = found->second;
  }
  return number;
}

SourceLines::Code& SourceLines::find(PyCodeObject* code) {
  auto& recent = recent_codes_[reinterpret_cast<uintptr_t>(code) / 64 % recent_codes_.size()];
  if (recent.first != code) recent = {code, &codes_[code]};
  Code& known = *recent.second;
  if (known.raw_file != raw_text(code->co_filename)) {
    const std::string file = to_utf8(code->co_filename);
    const auto rule = std::ranges::find_if(rules_, [&](const auto& each) {
      return fnmatch(each.first.c_str(), file.c_str(), FNM_NOESCAPE) == 0;
    });
    known = {};
    known.origin = rule == rules_.end() ? Origin::kUser : rule->second;
    known.raw_file = raw_text(code->co_filename);
  }
  return known;
}

}  // namespace metalheap::explain
