#include "planner/table_file.h"

#include <charconv>
#include <cmath>

#include "files/file.h"
#include "planner/data_file.h"

namespace shardwright {
namespace {

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string::npos ? ""
                                    : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

class Records {
 public:
  Records(std::string_view text, std::string file) : text_(text), file_(std::move(file)) {
    if (text_.starts_with("\xEF\xBB\xBF")) text_.remove_prefix(3);
    if (const size_t first = text_.find_first_of(",;\t"); first != std::string_view::npos)
      separator_ = text_[first];
  }

  /// The next one that is not blank; empty at the end.
  std::vector<std::string> next() {
    while (!text_.empty()) {
      first_line_ = line_;
      std::vector<std::string> cells = read_record();
      if (std::ranges::any_of(cells, [](const std::string& cell) { return !cell.empty(); }))
        return cells;
    }
    return {};
  }
  std::string origin() const { return fmt::format("{}, line {}", file_, first_line_); }

 private:
  bool take(char wanted) {
    const bool is_next = text_.starts_with(wanted);
    if (is_next) text_.remove_prefix(1);
    return is_next;
  }

  std::vector<std::string> read_record() {
    std::vector<std::string> cells(1);
    bool quoted = false;
    while (!text_.empty()) {
      const char letter = text_.front();
      text_.remove_prefix(1);
      const bool ends_line = letter == '\n' || letter == '\r';
      if (letter == '\r') take('\n');
      line_ += ends_line ? 1 : 0;
      if (letter == '"' && (quoted ? !take('"') : trimmed(cells.back()).empty())) {
        quoted = !quoted;
      } else if (letter == separator_ && !quoted) {
        cells.emplace_back();
      } else if (ends_line && !quoted) {
        break;
      } else {
        cells.back() += letter;
      }
    }
    if (quoted) throw InputError("{}: a quote is never closed", origin());
    std::ranges::transform(cells, cells.begin(), trimmed);
    return cells;
  }

  std::string_view text_;
  std::string file_;
  char separator_ = ',';
  int64_t line_ = 1;
  int64_t first_line_ = 1;
};

}  // namespace

std::string TableRow::text(const std::string& column) const {
  const auto cell = cells.find(column);
  return cell == cells.end() ? "" : cell->second;
}

std::optional<double> TableRow::number(const std::string& column) const {
  const std::string cell = text(column);
  if (cell.empty()) return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc() || end != cell.data() + cell.size() || !std::isfinite(value) ||
      value < 0) {
    refuse(column, "it must be a number, with a point for decimals, and not negative");
  }
  return value;
}

std::optional<int> TableRow::whole(const std::string& column, int least, int most) const {
  const std::optional<double> value = number(column);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value) || *value < least || *value > most) {
    refuse(column, fmt::format("it must be a whole number from {} to {}", least, most));
  }
  return static_cast<int>(*value);
}

int TableRow::needed(const std::string& column) const {
  if (const auto value = whole(column)) return *value;
  refuse(column, "it is needed");
}

void TableRow::refuse(const std::string& column, std::string_view reason) const {
  const std::string cell = text(column);
  throw InputError("{}: {} is {}, but {}", origin, column,
                   cell.empty() ? "empty" : fmt::format("'{:.60}'", cell), reason);
}

std::vector<TableRow> read_table(const std::filesystem::path& file) {
  const std::string text = read_file(file);
  if (text.find('\0') != std::string::npos) {
    throw InputError("{} is not UTF-8 text; save it as CSV in UTF-8", file.string());
  }
  Records records(text, file.string());
  const std::vector<std::string> header = records.next();
  std::vector<TableRow> rows;
  for (std::vector<std::string> cells; !(cells = records.next()).empty();) {
    if (cells.size() != header.size()) {
      throw InputError("{} has {} cells, but the header has {}", records.origin(), cells.size(),
                       header.size());
    }
    TableRow& row = rows.emplace_back(TableRow{records.origin()});
    for (size_t index = 0; index < cells.size(); ++index) {
      if (row.cells.emplace(lowered(header[index]), cells[index]).second || header[index].empty())
        continue;
      throw InputError("{} has two columns named {}", file.string(), header[index]);
    }
  }
  if (rows.empty()) throw InputError("{} has no rows under a header", file.string());
  return rows;
}

}  // namespace shardwright
