#include "client/analysis/account/library_frames.h"

#include "client/analysis/stats/stack_owner.h"

#define LIGHTNING "lightning/pytorch/"

/* The first that fits counts. Each function has a space on both sides; NULL stands for all. */
static const struct library_code {
    const char *file; /* the start of its path, from where Python imports it */
    const char *functions;
    struct library_role role;
} known[] = {
    {"<frozen importlib", " _find_and_load ", {PART_START_UP}},
    {"threading.py", " _shutdown ", {PART_SHUT_DOWN}},
    {"contextlib.py", NULL, {.makes_context = true}},

    {"torch/utils/data/dataloader.py",
     " _get_data _try_get_data _reset _shutdown_workers _get_iterator ",
     {PART_INPUT, .is_data_loader = true, .waits_for_workers = true}},
    {"torch/utils/data/dataloader.py", " __next__ __iter__ ", {PART_INPUT, .is_data_loader = true}},
    {"queue.py", " get ", {PART_INPUT, .takes_from_queue = true}},
    {"multiprocessing/queues.py", " get ", {PART_INPUT, ACTIVITY_WAITS, .takes_from_queue = true}},
    {"torch/nn/modules/module.py", " _call_impl ", {PART_FORWARD}},
    {"torch/nn/modules/module.py", " zero_grad ", {PART_OPTIMIZER}},
    {"torch/nn/modules/module.py", " state_dict ", {PART_CHECKPOINT}},
    {"torch/nn/functional.py", NULL, {PART_FORWARD}},
    {"torch/_dynamo/eval_frame.py", " compile_wrapper _fn ", {PART_FORWARD}},
    {"torch/_tensor.py", " backward ", {PART_BACKWARD}},
    {"torch/autograd/", " backward grad _engine_run_backward ", {PART_BACKWARD}},
    {"torch/optim/", " wrapper step zero_grad ", {PART_OPTIMIZER}},
    {"torch/amp/grad_scaler.py", " step update unscale_ ", {PART_OPTIMIZER}},
    {"torch/nn/utils/clip_grad.py", NULL, {PART_OPTIMIZER}},
    {"torch/serialization.py", " save ", {PART_CHECKPOINT}},
    {"torch/distributed/checkpoint/", NULL, {PART_CHECKPOINT}},
    {"torch/distributed/distributed_c10d.py", " init_process_group ", {PART_START_UP}},
    {"torch/distributed/distributed_c10d.py", " destroy_process_group ", {PART_SHUT_DOWN}},
    {"torch/distributed/c10d_logger.py", NULL, {PART_COMMUNICATION}},
    {"torch/distributed/_functional_collectives.py", NULL, {PART_COMMUNICATION}},
    {"torch/distributed/distributed_c10d.py",
     " all_reduce all_gather all_gather_into_tensor broadcast barrier send recv "
     "reduce_scatter_tensor isend irecv batch_isend_irecv monitored_barrier ",
     {PART_COMMUNICATION}},
    {"torch/distributed/fsdp/",
     " foreach_all_gather _wait_all_gather foreach_reduce _all_gather_flat_param _reduce_grad ",
     {PART_COMMUNICATION}},
    {"torch/distributed/pipelining/", " _batch_p2p _wait_batch_p2p ", {PART_COMMUNICATION}},
    {"torch/distributed/pipelining/", " forward_one_chunk _compute_loss ", {PART_FORWARD}},
    {"torch/distributed/pipelining/",
     " backward_one_chunk backward_weight_one_chunk ",
     {PART_BACKWARD}},
    {"torch/nn/parallel/distributed.py",
     " _distributed_broadcast_coalesced ",
     {PART_COMMUNICATION}},
    {"torch/_dynamo/convert_frame.py", " __call__ _compile ", {PART_COMPILATION}},
    {"torch/_inductor/compile_fx.py", " compile_fx compile_fx_inner ", {PART_COMPILATION}},
    {"triton/compiler/", " compile ", {PART_COMPILATION}},
    {"torch/utils/tensorboard/", NULL, {PART_LOGGING}},
    {"torch/_tensor_str.py", NULL, {PART_LOGGING}},
    {"safetensors/", " save_file save_model ", {PART_CHECKPOINT}},

    {"transformers/trainer.py", " get_batch_samples ", {PART_INPUT}},
    {"transformers/trainer.py", " evaluate predict ", {PART_EVALUATION}},
    {"transformers/trainer.py", " _save_checkpoint save_model ", {PART_CHECKPOINT}},
    {"transformers/trainer.py", " log ", {PART_LOGGING}},
    {"transformers/trainer.py", " train ", {.runs_the_loop = TRAINER_TRANSFORMERS}},
    {"transformers/", " save_pretrained ", {PART_CHECKPOINT}},
    {"accelerate/data_loader.py", " __iter__ ", {PART_INPUT}},
    {"accelerate/accelerator.py", " save_state save_model ", {PART_CHECKPOINT}},
    {"accelerate/accelerator.py", " log ", {PART_LOGGING}},
    {LIGHTNING "loops/evaluation_loop.py", " run ", {PART_EVALUATION}},
    {LIGHTNING "loops/fetchers.py", " __next__ __iter__ ", {PART_INPUT}},
    {LIGHTNING "trainer/trainer.py", " save_checkpoint ", {PART_CHECKPOINT}},
    {LIGHTNING "trainer/trainer.py", " fit ", {.runs_the_loop = TRAINER_LIGHTNING}},
    {LIGHTNING "trainer/connectors/logger_connector/", NULL, {PART_LOGGING}},
    {LIGHTNING "callbacks/progress/", NULL, {PART_LOGGING}},
    {LIGHTNING "core/module.py", " log log_dict ", {PART_LOGGING}},
    {"deepspeed/runtime/engine.py", " save_checkpoint ", {PART_CHECKPOINT}},
    {"deepspeed/runtime/engine.py", " step ", {PART_OPTIMIZER}},

    {"logging/", NULL, {PART_LOGGING}},
    {"tqdm/", " update refresh write set_postfix set_description ", {PART_LOGGING}},
    {"tensorboardX/", NULL, {PART_LOGGING}},
    {"wandb/", NULL, {PART_LOGGING}},
    {"mlflow/", NULL, {PART_LOGGING}},
    {"comet_ml/", NULL, {PART_LOGGING}},
    {"neptune/", NULL, {PART_LOGGING}},
    {"loguru/", NULL, {PART_LOGGING}},

    {"torch/cuda/", " synchronize ", {.activity = ACTIVITY_OPERATORS}},
    {"torch/accelerator/", " synchronize ", {.activity = ACTIVITY_OPERATORS}},
    {"socket.py", NULL, {.activity = ACTIVITY_NETWORK}},
    {"ssl.py", NULL, {.activity = ACTIVITY_NETWORK}},
    {"http/client.py", NULL, {.activity = ACTIVITY_NETWORK}},
    {"urllib3/", NULL, {.activity = ACTIVITY_NETWORK}},
    {"httpcore/", NULL, {.activity = ACTIVITY_NETWORK}},
    {"grpc/", NULL, {.activity = ACTIVITY_NETWORK}},
    {"subprocess.py", NULL, {.activity = ACTIVITY_CHILD}},
    {"multiprocessing/", NULL, {.activity = ACTIVITY_WAITS}},
};

static bool is_among(struct text word, const char *words)
{
    for (const char *end = words + strlen(words); word.size > 0; words++) {
        words = memmem(words, (size_t)(end - words), word.data, word.size);
        if (!words)
            break;
        if (words[-1] == ' ' && words[word.size] == ' ')
            return true;
    }
    return false;
}

/* Lightning is also installed under an older name. */
static bool is_in_file(struct text file, const char *start)
{
    static const char older[] = "pytorch_lightning/";
    if (!text_starts_with(file, older) || !starts_with(start, LIGHTNING))
        return text_starts_with(file, start);
    struct text rest = {file.data + strlen(older), file.size - strlen(older)};
    return text_starts_with(rest, start + strlen(LIGHTNING));
}

struct library_role library_role_of(const struct stack_frame *frame)
{
    if (frame->file.size == 0 && text_equal(frame->function, text_of(GARBAGE_COLLECTION_NAME)))
        return (struct library_role){PART_GARBAGE_COLLECTION};
    struct text file = file_in_library(frame->file);
    struct text function = function_bare_name(frame->function);
    for (const struct library_code *code = known; code < known + COUNT_OF(known); code++) {
        if (is_in_file(file, code->file) &&
            (!code->functions || is_among(function, code->functions)))
            return code->role;
    }
    return (struct library_role){PART_USER_CODE};
}

enum activity activity_of_system_call(struct text name)
{
    if (is_among(name, " nanosleep clock_nanosleep select pselect6 "))
        return ACTIVITY_SLEEPS;
    if (is_among(name, " recvfrom recvmsg sendto sendmsg connect accept accept4 "))
        return ACTIVITY_NETWORK;
    if (is_among(name, " wait4 waitid vfork "))
        return ACTIVITY_CHILD;
    return is_among(name,
                    " read write readv writev pread64 pwrite64 fsync fdatasync sync openat open"
                    " close newfstatat statx rename renameat2 unlink getdents64 sendfile ")
               ? ACTIVITY_FILES
               : ACTIVITY_WAITS;
}
