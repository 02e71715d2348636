// A Vulkan driver that passes every call on to a real one, counts its memory, and fails on request.
// Tests set and read the variables below through ctypes. It declares the little of Vulkan it needs.
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

int64_t budget = INT64_MAX, allocated, peak;  // of device memory, in bytes
int64_t allocations_until_failure = -1, submits_until_lost = -1;  // each strikes once
int64_t skips_shaders;  // so that a large frame takes its memory, but no time
int64_t lacks_fp16, poses_as_gpu;

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };
enum { DISCRETE_GPU = 2, VULKAN_1_2_FEATURES = 51, FLOAT16_FEATURES = 1000082000 };

typedef struct Chain { int32_t type; struct Chain *next; uint32_t fields[]; } Chain;
typedef struct { int32_t type; void *next; int64_t size; } Allocation;
typedef void *Lookup(void *, const char *);

static Lookup *real_device_lookup;
static int (*real_allocate)(void *, const Allocation *, void *, void **);
static void (*real_free_memory)(void *, void *, void *);
static int (*real_submit)(void *, uint32_t, void *, void *);
static void (*real_dispatch)(void *, uint32_t, uint32_t, uint32_t);
static void (*real_features)(void *, Chain *);
static void (*real_properties)(void *, uint32_t *);

static struct { void *memory; int64_t size; } blocks[4096];

static int strikes(int64_t *countdown) { return *countdown >= 0 && (*countdown)-- == 0; }

static int place_of(void *memory) {
    int place = 0;
    while (blocks[place].memory != memory) place++;
    return place;
}

static int allocate(void *device, const Allocation *request, void *callbacks, void **memory) {
    if (strikes(&allocations_until_failure) || allocated + request->size > budget)
        return OUT_OF_DEVICE_MEMORY;
    int status = real_allocate(device, request, callbacks, memory);
    if (status) return status;
    int place = place_of(NULL);
    blocks[place].memory = *memory;
    allocated += blocks[place].size = request->size;
    if (allocated > peak) peak = allocated;
    return 0;
}

static void free_memory(void *device, void *memory, void *callbacks) {
    if (!memory) return;
    int place = place_of(memory);
    allocated -= blocks[place].size;
    blocks[place].memory = NULL;
    real_free_memory(device, memory, callbacks);
}

static int submit(void *queue, uint32_t count, void *submits, void *fence) {
    if (strikes(&submits_until_lost)) return DEVICE_LOST;
    return real_submit(queue, count, submits, fence);
}

static void dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z) {
    if (!skips_shaders) real_dispatch(commands, x, y, z);
}

static void features(void *device, Chain *chain) {
    real_features(device, chain);
    for (; chain && lacks_fp16; chain = chain->next) {
        if (chain->type == FLOAT16_FEATURES) chain->fields[0] = 0;
        if (chain->type == VULKAN_1_2_FEATURES) chain->fields[7] = 0;
    }
}

static void properties(void *device, uint32_t *fields) {
    real_properties(device, fields);
    if (poses_as_gpu) fields[4] = DISCRETE_GPU;
}

static void *wrap(const char *name, void *real);

static void *device_lookup(void *device, const char *name) {
    return wrap(name, real_device_lookup(device, name));
}

static void *wrap(const char *name, void *real) {
#define WRAP(wanted, ours) \
    if (real && !strcmp(name, wanted)) return real_##ours = real, ours
    WRAP("vkGetDeviceProcAddr", device_lookup);
    WRAP("vkAllocateMemory", allocate);
    WRAP("vkFreeMemory", free_memory);
    WRAP("vkQueueSubmit", submit);
    WRAP("vkCmdDispatch", dispatch);
    WRAP("vkGetPhysicalDeviceFeatures2", features);
    WRAP("vkGetPhysicalDeviceProperties", properties);
    return real;
}

static void *in_real_driver(const char *name) { return dlsym(dlopen(REAL_DRIVER, RTLD_NOW), name); }

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    if (!strncmp(name, "vk_icd", 6)) return NULL;
    return wrap(name, ((Lookup *)in_real_driver(__func__))(instance, name));
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *name) {
    return wrap(name, ((Lookup *)in_real_driver(__func__))(instance, name));
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((int (*)(uint32_t *))in_real_driver(__func__))(version);
}
