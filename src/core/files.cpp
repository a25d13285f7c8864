#include "core/files.h"

#include "core/text_file.h"

namespace sailfin {

std::string read_text_file(const std::filesystem::path& path) { return TextFile(path).read_rest(); }

}  // namespace sailfin
