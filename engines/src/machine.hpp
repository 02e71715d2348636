// What this process may use of the machine, within a container's limits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tpcnet {

// Both read Linux's files under `root`, and give nothing where those set no limit.

// In bytes. What is in use counts, and inactive file cache does not.
std::optional<std::int64_t> free_memory(const std::filesystem::path& root = "/");

// Rounded up.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace tpcnet
