#pragma once

#include <string>
#include <vector>

#include "layout/mesh.h"
#include "probe/survey.h"

namespace shardwright {

/// What would slow a job of this shape on these machines, and what to do about it.
std::vector<std::string> advise(const Survey& survey, const Mesh& mesh);

}  // namespace shardwright
