#include "data/read_documents.h"

#include "base/error.h"
#include "base/log.h"
#include "data/appender.h"
#include "data/job_progress.h"
#include "data/parallel_for.h"
#include "data/plain_text.h"
#include "data/row.h"

namespace shardwright {
namespace {

struct Line {
  int64_t number = 0;
  std::string_view text;
};

// Hands out a file's lines that are not blank, a bounded number of bytes at a time.
class LineBatches {
 public:
  explicit LineBatches(std::string_view text) : rest_(text) {}

  int64_t bytes_left() const { return std::ssize(rest_); }

  std::vector<Line> next() {
    const int64_t stop = bytes_left() - (worker_count() << 19);
    std::vector<Line> batch;
    while (!rest_.empty() && bytes_left() > stop) {
      // Files joined with `cat` have a byte order mark wherever one began.
      const Line line{++lines_read_, without_byte_order_mark(take_line(rest_))};
      if (!is_blank(line.text)) batch.push_back(line);
    }
    return batch;
  }

 private:
  std::string_view rest_;
  int64_t lines_read_ = 0;
};

std::vector<EncodedRow> encode_lines(const DataFile& file, const std::vector<Line>& lines,
                                     const TextEncoder& encoder) {
  std::vector<EncodedRow> rows(lines.size());
  parallel_for(std::ssize(lines), [&](int64_t index) {
    try {
      rows[index] = encode_row(lines[index].text, encoder);
    } catch (const InputError& error) {
      throw InputError("{}: {}", place_in(file, lines[index].number), error.what());
    }
  });
  return rows;
}

void read_json_lines(const DataFile& file, const TextEncoder& encoder,
                     const std::function<void(const Document&)>& receive) {
  const MappedFile contents(File::open_to_read(file.path));
  const int64_t size = std::ssize(contents.bytes());
  JobProgress progress("tokenizing " + file.path.string(), size);
  int64_t all_rows = 0;
  int64_t empty_rows = 0;
  for (LineBatches batches(contents.bytes()); batches.bytes_left() > 0;) {
    const std::vector<Line> lines = batches.next();
    std::vector<EncodedRow> rows = encode_lines(file, lines, encoder);
    for (size_t index = 0; index < rows.size(); ++index, ++all_rows) {
      if (rows[index].ids.size() < 2) {
        ++empty_rows;
      } else {
        receive({rows[index].ids, std::move(rows[index].trained), lines[index].number});
      }
    }
    progress.update(size - batches.bytes_left());
  }
  if (empty_rows == all_rows) {
    throw InputError("{}: every row's \"text\" is empty; name a file with data", place_in(file, 0));
  }
  if (empty_rows > 0) {
    log_warning("{}: skipped {} of {} rows, whose \"text\" is empty", place_in(file, 0), empty_rows,
                all_rows);
  }
}

}  // namespace

std::string place_in(const DataFile& file, int64_t line) {
  return line == 0 ? file.path.string() : fmt::format("{}:{}", file.path.string(), line);
}

void read_documents(const DataFile& file, const TextEncoder& encoder,
                    const std::function<void(const Document&)>& receive) {
  if (file.kind == DataKind::json_lines) {
    read_json_lines(file, encoder, receive);
    return;
  }
  const MappedFile ids = encode_plain_text(file.path, encoder);
  if (as_tokens(ids).size() < 2) {
    throw InputError("{} holds only an EOS token; name a file with text", file.path.string());
  }
  receive({as_tokens(ids)});
}

}  // namespace shardwright
