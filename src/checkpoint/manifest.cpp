#include "checkpoint/manifest.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "files/checksum.h"
#include "files/file.h"
#include "files/hub_cache.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kVersion = 1;
// Every version starts with these, around the checksum of all that follows them.
constexpr std::string_view kOpening = R"({"checksum":")";
constexpr std::string_view kAfterChecksum = R"(",)";
constexpr size_t kHeadBytes = kOpening.size() + 16 + kAfterChecksum.size();

// As text, since many JSON readers round a number of 64 bits.
std::string hex(uint64_t value) { return fmt::format("{:016x}", value); }
uint64_t unhex(const json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

std::string head_for(std::string_view rest) {
  return fmt::format("{}{}{}", kOpening, hex(checksum(rest)), kAfterChecksum);
}

json describe(const Piece& piece) {
  const auto [rows, columns] = piece.box;
  json entry = {{"tensor", piece.tensor},
                {"rows", {rows.begin, rows.end}},
                {"columns", {columns.begin, columns.end}},
                {"file", piece.file}};
  for (const uint64_t sum : piece.checksums) entry["checksums"].push_back(hex(sum));
  return entry;
}

Piece read_piece(const json& entry) {
  const auto range = [&](const char* side) {
    return Range{entry.at(side).at(0), entry.at(side).at(1)};
  };
  Piece piece{entry.at("tensor"), {range("rows"), range("columns")}, entry.at("file")};
  for (const json& sum : entry.at("checksums")) piece.checksums.push_back(unhex(sum));
  return piece;
}

Manifest read_version_1(const json& all) {
  Manifest manifest{.step = all.at("step"),
                    .samples = all.at("samples"),
                    .totals = all.at("totals"),
                    .dtype = all.at("dtype"),
                    .roles = all.at("roles"),
                    .shapes = all.at("shapes")};
  for (const auto& [name, value] : all.at("settings").items()) {
    manifest.settings.push_back({name, value});
  }
  for (const auto& [name, file] : all.at("files").items()) {
    if (!stays_inside(name)) throw std::invalid_argument(name + " is outside the checkpoint");
    manifest.files.push_back(
        {name, file.at("bytes"), file.at("checked_bytes"), unhex(file.at("checksum"))});
  }
  for (const json& entry : all.at("pieces")) manifest.pieces.push_back(read_piece(entry));
  return manifest;
}

}  // namespace

std::string Piece::key(const std::string& role) const {
  return fmt::format("{}/{}[{}:{},{}:{}]", role, tensor, box.rows.begin, box.rows.end,
                     box.columns.begin, box.columns.end);
}

void write_manifest(const Manifest& manifest, const fs::path& checkpoint) {
  json all = {{"version", kVersion},         {"step", manifest.step},
              {"samples", manifest.samples}, {"totals", manifest.totals},
              {"settings", json::object()},  {"dtype", manifest.dtype},
              {"roles", manifest.roles},     {"shapes", manifest.shapes}};
  for (const auto& [name, value] : manifest.settings) all["settings"][name] = value;
  for (const FileRecord& file : manifest.files) {
    all["files"][file.name] = {{"bytes", file.bytes},
                               {"checked_bytes", file.checked_bytes},
                               {"checksum", hex(file.checksum)}};
  }
  for (const Piece& piece : manifest.pieces) all["pieces"].push_back(describe(piece));
  const std::string rest = all.dump().substr(1) + "\n";
  write_file_atomically(checkpoint / kManifestName, head_for(rest) + rest);
}

Manifest read_manifest(const fs::path& checkpoint) {
  const fs::path path = checkpoint / kManifestName;
  if (!fs::exists(path)) throw DamagedCheckpoint("{} is missing", path.string());
  const std::string text = read_file(path);
  if (text.size() < kHeadBytes ||
      !text.starts_with(head_for(std::string_view(text).substr(kHeadBytes)))) {
    throw DamagedCheckpoint("{} is damaged: its checksum does not match", path.string());
  }
  json version;
  try {
    const json all = json::parse(text);
    version = all.at("version");
    if (version == kVersion) return read_version_1(all);
  } catch (const std::exception& error) {
    throw DamagedCheckpoint("{} is malformed: {}", path.string(), error.what());
  }
  throw InputError("{} has version {}, and this Shardwright reads up to {}; use a later one",
                   path.string(), version.dump(), kVersion);
}

void check_same_tensors(const Manifest& manifest, const ModelSpec& model,
                        const fs::path& checkpoint) {
  const auto refuse = [&](const std::string& difference) {
    throw InputError("{} is of another model: {}; give the --model that it was trained from",
                     checkpoint.string(), difference);
  };
  for (const TensorSpec& tensor : model.tensors) {
    const auto saved = manifest.shapes.find(tensor.name);
    if (saved == manifest.shapes.end()) refuse("it has no " + tensor.name);
    if (saved->second == tensor.stored_shape()) continue;
    refuse(fmt::format("its {} is {}, not {}", tensor.name, saved->second, tensor.stored_shape()));
  }
  if (manifest.shapes.size() == model.tensors.size()) return;
  refuse(fmt::format("it has {} tensors, not {}", manifest.shapes.size(), model.tensors.size()));
}

}  // namespace shardwright
