"""The cases that the doctor's rules were developed with."""

import signal

from doctor.case import Case, Hang
from doctor.conditions import (
    CpuQuota,
    MemoryLimit,
    Neighbours,
    OnCpus,
    Server,
    SlowDisk,
    SmallFileSystem,
)

SLOW = [
    Case("stays-slow", "regression.py second-phase 70", causes="user_code"),
    Case("slows-gradually", "regression.py spread 120", causes="user_code"),
    Case("every-third", "regression.py search 45", causes="user_code"),
    Case("slow-step-in-outline", "regression.py reindex 200", causes="user_code", expires=True),
    Case("model-grows", "recurrent.py all", causes="model"),
    Case("evaluates-often", "classifier.py --steps 40 --eval-every 2", causes="evaluation"),
    Case("recompiles", "compiled.py ragged 50", causes="recompilation"),
    Case("slow-generator", "text_stream.py archive 50", causes="input"),
    Case("slow-dataset", "images.py --pictures 1600 --fetch-seconds 0.003", causes="input"),
    Case("workers-restart", "images.py --epochs 5 --open-seconds 0.6", causes="worker_restart"),
    Case("blocking-checkpoint", "snapshots.py 4 80", causes="checkpoint"),
    Case("asks-a-server", "ranking.py settings 50", causes="network", conditions=(Server(0.06),)),
    Case("item-for-each-tag", "tagger.py one-by-one 250", causes="synchronisation"),
    Case("collects-each-step", "ranking.py tidy 30", causes="garbage_collection"),
    Case("collection-pauses", "graphs.py with-collector 55", causes="garbage_collection"),
    Case("trainer-slow-callback", "finetune.py --steps 30 --curriculum", causes="user_code"),
    Case("trainer-slow-collator", "finetune.py --steps 50 --deduplicate", causes="input"),
    Case("trainer-saves-often", "recommender.py 2", causes="checkpoint"),
    Case(
        "lightning-validates-often",
        "autoencoder.py --batches 50 --validate-every 2",
        causes="evaluation",
    ),
    Case(
        "lightning-remote-logger",
        "autoencoder.py --batches 50 --dashboard",
        causes="logging network",
        conditions=(Server(0.07),),
    ),
    Case("accelerate-gil", "accelerated.py --batches 10 --watch 0", causes="gil"),
]

HOST = [
    Case(
        "starved",
        "classifier.py --steps 9999 --max-seconds 7",
        causes="noisy_neighbour",
        cue="step 20",
        conditions=(OnCpus(1), Neighbours(cpu=0, count=24)),
    ),
    Case(
        "too-many-workers",
        "images.py --pictures 1280 --workers 6 --blurs 100",
        causes="too_few_cpus",
        conditions=(OnCpus(1),),
    ),
    Case(
        "throttled",
        "classifier.py --steps 100",
        causes="cpu_throttling",
        conditions=(CpuQuota(0.4),),
    ),
    Case(
        "slow-storage",
        "shards.py train 60",
        before="shards.py make 60",
        causes="slow_storage",
        conditions=(SlowDisk(3),),
    ),
]

RANKS = [
    Case(
        "ddp-straggler-own-code",
        "ddp_train.py augments 60",
        ranks=2,
        causes="user_code",
        rank=1,
    ),
    Case("ddp-straggler-logging", "ddp_train.py verbose 60", ranks=2, causes="logging", rank=0),
    Case(
        "ddp-straggler-neighbour",
        "ddp_train.py pinned 60",
        ranks=2,
        causes="noisy_neighbour",
        rank=1,
        cue="step 0",
        conditions=(Neighbours(cpu=1, count=2),),
    ),
    Case(
        "fsdp-longer-inputs",
        "fsdp_lm.py --lengths 32 128 --steps 40",
        ranks=2,
        causes="longer_inputs",
        rank=1,
    ),
    Case("pipeline-unequal", "pipeline.py 2 8", ranks=2, causes="pipeline_stages", rank=1),
]

HUNG = [
    Case("hang-asleep", "regression.py marker 200", causes="sleep", cue="step 60", hang=Hang()),
    Case("hang-lock", "actors.py lock-order", causes="lock", cue="update 60", hang=Hang()),
    Case(
        "hang-queue",
        "actors.py actor-returns",
        causes="queue",
        cue="update 60",
        hang=Hang(ended_by=signal.SIGINT),
    ),
    Case(
        "hang-file", "actors.py no-reader", causes="file", cue="update 60", hang=Hang(ended_by=None)
    ),
    Case(
        "hang-socket",
        "ranking.py settings 200",
        causes="socket",
        cue="step 40",
        hang=Hang(),
        conditions=(Server(answers=45),),
    ),
    Case(
        "dead-worker",
        "actors.py actor-killed",
        causes="dead_worker",
        cue="update 60",
        hang=Hang(ended_by=None),
    ),
    Case(
        "stuck-worker",
        "images.py --pictures 3200 --piped 1400",
        causes="stuck_worker",
        cue="batch 40",
        hang=Hang(),
    ),
    Case(
        "ddp-skipped-collective",
        "ddp_train.py lone-reduce 45",
        ranks=2,
        causes="skipped_collective",
        rank=1,
        cue="step 40",
        hang=Hang(ended_by=None),
    ),
    Case(
        "ddp-out-of-data",
        "ddp_train.py uneven 50",
        ranks=2,
        causes="out_of_data",
        rank=1,
        cue="step 40",
        hang=Hang(),
    ),
    Case(
        "ddp-mismatch",
        "ddp_train.py broadcasts 100",
        ranks=2,
        causes="mismatched_collectives",
        rank=1,
        cue="step 30",
        hang=Hang(),
    ),
    # A rank that is 10 s late at the start is ordinary.
    Case(
        "ddp-never-joined",
        "ddp_train.py waits-for-data 100",
        ranks=2,
        causes="never_joined",
        rank=1,
        cue="waiting for the data set",
        hang=Hang(40),
    ),
]

DEAD = [
    Case(
        "lightning-raises",
        "autoencoder.py --ragged-at 50",
        causes="exception",
        cue="shapes cannot be multiplied",
        fails=True,
    ),
    Case(
        "ddp-rank-raises",
        "ddp_train.py bad-label 100",
        ranks=2,
        causes="exception",
        rank=1,
        cue="KeyError: 'fox'",
        fails=True,
    ),
    Case(
        "exits", "regression.py guard 200", causes="exit_status", cue="over its limit", fails=True
    ),
    Case(
        "out-of-memory",
        "distil.py",
        causes="out_of_memory",
        cue="step 100",
        fails=True,
        conditions=(MemoryLimit(1400),),
    ),
    Case(
        "disk-full",
        "classifier.py --steps 400 --save-every 40 --out saved",
        causes="disk_full",
        cue="in keep",
        fails=True,
        conditions=(SmallFileSystem("saved", 16),),
    ),
    Case(
        "shared-memory-full",
        "volumes.py",
        causes="shared_memory_full",
        cue="shared memory",
        fails=True,
        conditions=(SmallFileSystem("/dev/shm", 64),),
    ),
    Case(
        "time-limit",
        "classifier.py --steps 999999",
        under="timeout 15",
        causes="time_limit",
        cue="step 20",
        fails=True,
    ),
]

GOING_WRONG = [
    Case("trainer-nan", "finetune.py --steps 100 --empty-from 55", causes="nan_loss", cue="nan"),
    Case("accelerate-leak", "accelerated.py --batches 220 --archive", causes="memory_leak"),
]

HEALTHY = [
    Case("healthy-steady", "regression.py nothing 300"),
    Case("healthy-scheduled", "classifier.py --steps 260 --eval-every 120 --save-every 120"),
    Case("healthy-generator", "text_stream.py memory 200"),
    Case("healthy-persistent-workers", "images.py --epochs 6 --open-seconds 0.6 --persistent"),
    Case("healthy-compiled", "compiled.py padded 200"),
    Case("healthy-window", "recurrent.py 1024"),
    Case("healthy-one-item", "tagger.py at-once 700"),
    Case("healthy-logs-in-background", "ranking.py courier 160", conditions=(Server(0.06),)),
    Case("healthy-collector-off", "graphs.py without-collector 110"),
    Case("healthy-actor", "actors.py nothing"),
    Case("healthy-rare-checkpoint", "snapshots.py 150 320"),
    Case("healthy-sharded-optimizer", "sharded_update.py"),
    Case("healthy-storage", "shards.py train 120", before="shards.py make 120"),
    Case("healthy-roomy-limits", "classifier.py", conditions=(CpuQuota(2), MemoryLimit(4096))),
    Case(
        "healthy-distant-neighbour",
        "classifier.py",
        cue="step 20",
        conditions=(OnCpus(1), Neighbours(cpu=1)),
    ),
    Case("healthy-ddp", "ddp_train.py nothing 100", ranks=2),
    Case("healthy-fsdp", "fsdp_lm.py --lengths 64 64 --steps 50", ranks=2),
    Case("healthy-pipeline", "pipeline.py 5 5", ranks=2),
    Case("healthy-trainer", "finetune.py --steps 160 --eval-steps 75 --save-steps 75"),
    Case(
        "healthy-trainer-resumed",
        "finetune.py --steps 110 --accumulate 2 --save-steps 40 --resume",
        before="finetune.py --steps 40 --accumulate 2 --save-steps 40",
    ),
    Case("healthy-lightning", "autoencoder.py --epochs 3"),
    Case(
        "healthy-lightning-resumed", "autoencoder.py --epochs 3 --resume", before="autoencoder.py"
    ),
    Case("healthy-accelerate-idle-thread", "accelerated.py --accumulate 2 --watch 1"),
]

CASES = SLOW + HOST + RANKS + HUNG + DEAD + GOING_WRONG + HEALTHY
