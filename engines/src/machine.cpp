#include "machine.hpp"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace tpcnet {
namespace {

using Number = std::optional<std::int64_t>;
using std::filesystem::path;

// The number that follows the word `key` in a file, or that starts it. "max" is no number.
Number number_in(const path& file, const std::string& key = "") {
  std::ifstream stream(file);
  for (std::string word; word != key && stream >> word;) continue;
  std::int64_t number;
  return stream >> number ? Number(number) : std::nullopt;
}

// This process's groups and all those above them, in cgroup v2 and under a controller of v1.
// Some do not exist, since a container may see its own group as the top.
std::vector<path> groups(const path& root, const std::string& controller) {
  std::vector<path> found;
  std::ifstream listing(root / "proc/self/cgroup");
  for (std::string id, controllers, own; std::getline(listing, id, ':') &&
                                         std::getline(listing, controllers, ':') &&
                                         std::getline(listing, own);) {
    const bool v2 = controllers.empty();
    if (!v2 && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    found.push_back(root / "sys/fs/cgroup" / (v2 ? "" : controller));
    for (const path& name : path(own).relative_path()) found.push_back(found.back() / name);
  }
  return found;
}

template <typename Type>
void lower(std::optional<Type>& least, Type value) {
  least = std::min(least.value_or(value), value);
}

}  // namespace

std::optional<std::int64_t> free_memory(const path& root) {
  struct Names {
    const char *limit, *used, *cache;
  };
  Number least = number_in(root / "proc/meminfo", "MemAvailable:");
  if (least) *least *= 1024;
  for (const path& group : groups(root, "memory")) {
    for (const Names& names :
         {Names{"memory.max", "memory.current", "inactive_file"},
          Names{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"}}) {
      if (const Number limit = number_in(group / names.limit)) {
        const std::int64_t used = number_in(group / names.used).value_or(0) -
                                  number_in(group / "memory.stat", names.cache).value_or(0);
        lower(least, *limit - std::max<std::int64_t>(used, 0));
      }
    }
  }
  return least;
}

std::optional<int> cpu_quota(const path& root) {
  std::optional<int> least;
  for (const path& group : groups(root, "cpu")) {
    std::int64_t quota = number_in(group / "cpu.cfs_quota_us").value_or(0);
    std::int64_t period = number_in(group / "cpu.cfs_period_us").value_or(0);
    std::ifstream(group / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) lower(least, int((quota + period - 1) / period));
  }
  return least;
}

}  // namespace tpcnet
