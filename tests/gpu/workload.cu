/*
 * A CUDA program that says what it did, for tests/gpu/check to compare with a recording.
 *
 * It first prints `device UUID`, then obeys words from standard input. Each answer ends in `done`.
 *
 *   round   kernel NAME LAUNCHES STREAMS NANOSECONDS    by CUDA's events
 *           transfer NAME COUNT BYTES                   names are patterns for SQL's LIKE
 *   pace    pace NANOSECONDS                            for each of many empty kernels
 *
 * Without a GPU it exits with 77.
 */
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) check(call, #call)

enum {
    STREAMS = 3,
    LAUNCHES = 10,
    GRAPH_NODES = 4,
    GRAPH_LAUNCHES = 5,
    SPIN_CYCLES = 4000000, /* about 2 ms, beside which the gaps that events include are small */
    BYTES = 1 << 20,
    PACE_LAUNCHES = 100000,
};

static cudaStream_t streams[STREAMS];
static cudaEvent_t starts[STREAMS];
static cudaEvent_t ends[STREAMS];
static cudaGraphExec_t graph;
static char *on_host;
static char *on_device;

static void check(cudaError_t result, const char *call)
{
    if (result == cudaSuccess)
        return;
    fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(result));
    exit(1);
}

__device__ static void spin(long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;)
        continue;
}

__global__ void spin_in_stream(long long cycles)
{
    spin(cycles);
}

__global__ void spin_in_graph(long long cycles)
{
    spin(cycles);
}

__global__ void do_nothing()
{
}

static void print_device()
{
    cudaDeviceProp properties;
    CHECK(cudaGetDeviceProperties(&properties, 0));
    printf("device GPU");
    for (int index = 0; index < 16; index++) {
        bool starts_group = index == 0 || (index >= 4 && index <= 10 && index % 2 == 0);
        printf("%s%02x", starts_group ? "-" : "", (unsigned char)properties.uuid.bytes[index]);
    }
    printf("\n");
}

static void build_graph()
{
    cudaGraph_t captured;
    CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    for (int node = 0; node < GRAPH_NODES; node++)
        spin_in_graph<<<1, 32, 0, streams[0]>>>(SPIN_CYCLES);
    CHECK(cudaStreamEndCapture(streams[0], &captured));
    CHECK(cudaGraphInstantiateWithFlags(&graph, captured, 0));
    CHECK(cudaGraphUpload(graph, streams[0]));
}

static void prepare()
{
    for (int index = 0; index < STREAMS; index++) {
        CHECK(cudaStreamCreateWithFlags(&streams[index], cudaStreamNonBlocking));
        CHECK(cudaEventCreate(&starts[index]));
        CHECK(cudaEventCreate(&ends[index]));
    }
    CHECK(cudaMallocHost(&on_host, BYTES));
    CHECK(cudaMalloc(&on_device, 2 * BYTES));

    /* Loads the kernels now, so that lazy loading does not fall between two events. */
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, spin_in_stream));
    CHECK(cudaFuncGetAttributes(&attributes, do_nothing));
    build_graph();
    CHECK(cudaDeviceSynchronize());
}

static double nanoseconds_in(int stream)
{
    float milliseconds = 0;
    CHECK(cudaEventSynchronize(ends[stream]));
    CHECK(cudaEventElapsedTime(&milliseconds, starts[stream], ends[stream]));
    return milliseconds * 1e6;
}

static void run_streams()
{
    for (int stream = 0; stream < STREAMS; stream++) {
        CHECK(cudaEventRecord(starts[stream], streams[stream]));
        for (int launch = 0; launch < LAUNCHES; launch++)
            spin_in_stream<<<2, 64, 0, streams[stream]>>>(SPIN_CYCLES);
        CHECK(cudaGetLastError());
        CHECK(cudaEventRecord(ends[stream], streams[stream]));
    }
    double total = 0;
    for (int stream = 0; stream < STREAMS; stream++)
        total += nanoseconds_in(stream);
    printf("kernel spin_in_stream(%% %d %d %.0f\n", STREAMS * LAUNCHES, STREAMS, total);
}

/* The driver chooses a graph's streams, which 0 stands for. */
static void run_graph()
{
    CHECK(cudaEventRecord(starts[0], streams[0]));
    for (int launch = 0; launch < GRAPH_LAUNCHES; launch++)
        CHECK(cudaGraphLaunch(graph, streams[0]));
    CHECK(cudaEventRecord(ends[0], streams[0]));
    printf("kernel spin_in_graph(%% %d 0 %.0f\n", GRAPH_NODES * GRAPH_LAUNCHES, nanoseconds_in(0));
}

static void run_transfers()
{
    cudaStream_t stream = streams[1];
    CHECK(cudaMemsetAsync(on_device, 1, 2 * BYTES, stream));
    CHECK(cudaMemcpyAsync(on_device, on_host, BYTES, cudaMemcpyHostToDevice, stream));
    CHECK(cudaMemcpyAsync(on_device + BYTES, on_device, BYTES, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaMemcpyAsync(on_host, on_device + BYTES, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
    printf("transfer Memset%% 1 %d\n", 2 * BYTES);
    for (const char *direction : {"HtoD", "DtoD", "DtoH"})
        printf("transfer Memcpy_%s%% 1 %d\n", direction, BYTES);
}

static void run_pace()
{
    auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < PACE_LAUNCHES; launch++)
        do_nothing<<<1, 1, 0, streams[0]>>>();
    CHECK(cudaDeviceSynchronize());
    std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    printf("pace %.0f\n", elapsed.count() / PACE_LAUNCHES);
}

int main()
{
    int devices = 0;
    cudaError_t result = cudaGetDeviceCount(&devices);
    if (result != cudaSuccess || devices == 0) {
        fprintf(stderr, "%s\n", cudaGetErrorString(result));
        return 77;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    prepare();
    print_device();
    printf("done\n");
    for (char word[16]; scanf("%15s", word) == 1; printf("done\n")) {
        if (strcmp(word, "pace") == 0) {
            run_pace();
            continue;
        }
        run_streams();
        run_graph();
        run_transfers();
    }
    return 0;
}
