// Runs a library from `tpcnet build --device cpu`. It has the logic; we lend memory and threads.
#include <dlfcn.h>
#include <elf.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <vector>

#include "backend.hpp"
#include "machine.hpp"

namespace tpcnet {
namespace {

using Word = std::int64_t;

constexpr Word kInterface = 1;
constexpr Word kMostPixels = 250'000'000;
const char* const kRebuild = "; make it with: tpcnet build --device cpu";

struct Picture {
  const std::uint8_t* data;
  Word row_stride, column_stride, channel_stride, height, width, value_bytes;
};

template <typename Byte>
Picture picture_of(View<Byte> view) {
  const bool reversed = view.order == Order::bgr;
  const Word stride = view.stride;
  return {view.data + 2 * reversed, stride, 3, reversed ? -1 : 1, view.height, view.width, 1};
}

std::string target_for(const Options& options) {
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (!avx2) throw Error("this CPU has no AVX2; open a graph from: tpcnet export --uint8");
  if (!options.bf16) return avx512 ? "avx512" : "avx2";
  if (avx512 && __builtin_cpu_supports("avx512bf16")) return "bf16";
  throw Error("this CPU has no BF16; leave Options::bf16 off");
}

int usable_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return std::min(cores, cpu_quota().value_or(cores));
}

// A private copy in memory. The kernels write to their plan, and the loader would share one file's
// among instances, and keep giving its old code after a rebuild.
class Library {
 public:
  explicit Library(const std::filesystem::path& path) {
    const std::string copy = "/proc/self/fd/" + std::to_string(file_);
    std::ofstream(copy, std::ios::binary) << std::ifstream(path, std::ios::binary).rdbuf();
    // Loading a truncated one would end the program. Its section headers come last.
    Elf64_Ehdr header{};
    const bool whole = read(file_, &header, sizeof header) == sizeof header &&
                       header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr) <=
                           std::size_t(lseek(file_, 0, SEEK_END));
    if (whole && (handle_ = dlopen(copy.c_str(), RTLD_NOW))) return;
    const std::string cause = whole ? dlerror() : "it is truncated, unreadable or no library";
    close(file_);
    throw Error("cannot load " + path.string() + ": " + cause + kRebuild);
  }
  Library(const Library&) = delete;
  ~Library() {
    dlclose(handle_);
    close(file_);
  }

  template <typename Type>
  Type* find(const std::string& name) const {
    return reinterpret_cast<Type*>(dlsym(handle_, ("tpcnet_" + name).c_str()));
  }

 private:
  int file_ = memfd_create("tpcnet", MFD_CLOEXEC);
  void* handle_ = nullptr;
};

class Fused final : public Backend {
 public:
  Fused(const std::filesystem::path& path, const Options& options)
      : target_(target_for(options)),
        library_(path),
        threads_(options.threads > 0 ? options.threads : usable_cores()) {
    const auto* interface = library_.find<const Word>("interface");
    if (!interface || *interface != kInterface) {
      throw Error(path.string() + " is not a model for this version of tpcnet" + kRebuild);
    }
    bind(plan_, "plan");
    if (!plan_) throw Error(path.string() + " is not exact enough in BF16; turn Options::bf16 off");
    bind(fit_, "fit");
    bind(begin_, "begin");
    bind(run_, "run");
    bind(finish_, "finish");
  }

  std::string name() const override { return "fused " + target_ + " kernels on the CPU"; }

  void enhance(Input input, Output output) override {
    reserve(input.height, input.width);
    const Picture source = picture_of(input), result = picture_of(output);
    const Word strips = begin_(plan_, memory_.get(), &source, &result);
    Word outcome = 1;
    for (Word stage = 0; outcome > 0; ++stage) {
      run_strips(stage, strips);
      outcome = finish_(plan_, stage);
    }
    if (outcome < 0) throw Error("the network gave NaN or infinity for this image; use FP32");
  }

 private:
  template <typename Type>
  void bind(Type*& symbol, const std::string& name) {
    symbol = library_.find<Type>(target_ + "_" + name);
  }

  void reserve(int height, int width) {
    const bool countable = Word(height) * width <= kMostPixels;
    const Word needed = countable ? fit_(plan_, height, width, threads_) : 0;
    if (countable && needed <= reserved_) return;
    memory_.reset();
    // Past the free memory, the system would sooner kill the program than refuse it.
    if (countable && needed <= free_memory().value_or(needed)) {
      memory_.reset(new (std::nothrow) char[needed]);
    }
    reserved_ = memory_ ? needed : 0;
    if (!memory_) throw Error(size_text(height, width) + kOverMemory);
  }

  void run_strips(Word stage, Word strips) {
    std::vector<std::future<void>> others;  // each waits for its thread when it goes
    try {
      for (Word strip = 1; strip < strips; ++strip) {
        others.push_back(std::async(std::launch::async, run_, plan_, stage, strip));
      }
    } catch (const std::system_error& error) {
      throw Error(std::string("cannot start a thread; lower Options::threads. ") + error.what());
    }
    run_(plan_, stage, 0);
  }

  std::string target_;
  Library library_;
  Word threads_, reserved_ = 0;
  std::unique_ptr<char[]> memory_;
  char* plan_;
  Word (*fit_)(char* plan, Word height, Word width, Word threads);
  Word (*begin_)(char* plan, char* memory, const Picture* source, const Picture* result);
  void (*run_)(char* plan, Word stage, Word strip);
  Word (*finish_)(char* plan, Word stage);
};

}  // namespace

std::unique_ptr<Backend> open_library(const std::filesystem::path& path, const Options& options) {
  return std::make_unique<Fused>(path, options);
}

}  // namespace tpcnet
