"""The held-out set. A model wrote it after the rules were done, without sight of them."""

from doctor.case import Case, Hang
from doctor.conditions import CpuQuota, MemoryLimit, Neighbours, OnCpus, Server, SmallFileSystem

SLOW = [
    Case("h-word-mask", "run_mlm.py --whole_word_mask --steps 40", causes="input"),
    Case("h-csv-per-item", "sensors.py", causes="input"),
    Case(
        "h-spawn-each-epoch",
        "classify.py -j 1 --start-method spawn --images 320 --epochs 3",
        causes="worker_restart",
    ),
    Case(
        "h-save-each-step",
        "lit_autoencoder.py --ckpt_every 1 --epochs 1 --batches 44 --batch_size 32 --width 1536",
        causes="checkpoint",
    ),
    Case(
        "h-eval-too-often",
        "run_mlm.py --steps 36 --eval_every 3 --eval_examples 384",
        causes="evaluation",
    ),
    Case("h-debug-log", "ctr.py debug=1 steps=24", causes="logging"),
    Case(
        "h-tracker",
        "clm_no_trainer.py --with_tracking --steps 36",
        causes="network",
        conditions=(Server(delay=0.09),),
    ),
    Case(
        "h-free-memory",
        "lit_autoencoder.py --free_memory --epochs 1 --batches 20",
        causes="garbage_collection",
    ),
    Case(
        "h-spinning-reporter",
        "dqn.py --precise-timer --reporter-after 40 --updates 56",
        causes="gil",
    ),
    Case("h-compiled-counter", "gumbel_vae.py", causes="recompilation"),
    Case("h-running-auc", "ctr.py running_auc=1 steps=130", causes="user_code"),
    Case("h-undetached-state", "char_rnn.py", causes="model"),
    Case("h-quota", "dqn.py --updates 110", causes="cpu_throttling", conditions=(CpuQuota(0.35),)),
    Case(
        "h-shared-core",
        "classify.py --epochs 1",
        causes="noisy_neighbour",
        cue="Epoch: [0][0/",
        conditions=(OnCpus(1), Neighbours(cpu=0, count=2)),
    ),
]

RANKS = [
    Case(
        "h-rank0-svd", "multigpu.py --track_norm --batches 55", ranks=2, causes="user_code", rank=0
    ),
    Case(
        "h-dirty-shard", "multigpu.py --noisy_shard 1 --batches 60", ranks=2, causes="input", rank=1
    ),
    Case(
        "h-sorted-split",
        "fsdp_encoder.py --sort-by-length --steps 30",
        ranks=2,
        causes="longer_inputs",
        rank=1,
    ),
]

HUNG = [
    # An empty shard raises in the thread, which then never sends its end marker.
    Case(
        "h-prefetcher-died",
        "two_tower.py --shards" + " 512" * 11 + " 0 512",
        causes="queue",
        cue="[220]",
        hang=Hang(),
    ),
    Case("h-meter-lock", "two_tower.py --window 230", causes="lock", cue="[220]", hang=Hang()),
    Case(
        "h-tracker-silent",
        "clm_no_trainer.py --with_tracking",
        causes="socket",
        cue="step 90:",
        hang=Hang(),
        conditions=(Server(answers=93),),
    ),
    Case(
        "h-filtered-shard",
        "speech_ddp.py --drop-long",
        ranks=2,
        causes="out_of_data",
        rank=1,
        cue="batch 90",
        hang=Hang(),
    ),
    Case(
        "h-barrier-in-save",
        "speech_ddp.py --keep-best",
        ranks=2,
        causes="mismatched_collectives",
        cue="batch 90",
        hang=Hang(),
    ),
]

DEAD = [
    Case(
        "h-unknown-label",
        "multigpu.py --typo_at 130",
        ranks=2,
        causes="exception",
        rank=1,
        cue="KeyError",
        fails=True,
    ),
    Case(
        "h-kept-outputs",
        "distil.py",
        causes="out_of_memory",
        cue="frame batch 40:",
        fails=True,
        conditions=(MemoryLimit(1400),),
    ),
    Case(
        "h-checkpoints-pile-up",
        "sft.py --max-steps 120 --save-steps 20",
        causes="disk_full",
        cue="No space left on device",
        fails=True,
        conditions=(SmallFileSystem("runs", 11),),
    ),
    Case(
        "h-wall-clock",
        "classify.py --epochs 100",
        causes="time_limit",
        under="timeout 9",
        cue="Epoch: [0][20/",
        fails=True,
    ),
]

HEALTHY = [
    Case("h-ok-mlm", "run_mlm.py --steps 110"),
    Case("h-ok-sft-resumed", "sft.py --max-steps 90", before="sft.py --max-steps 20"),
    Case("h-ok-autoencoder", "lit_autoencoder.py"),
    Case("h-ok-segmenter", "lit_segment.py"),
    Case("h-ok-accelerate", "clm_no_trainer.py"),
    Case("h-ok-workers", "classify.py -j 1 --persistent"),
    Case("h-ok-ctr", "ctr.py"),
    Case("h-ok-status-thread", "dqn.py"),
    Case("h-ok-prefetcher", "two_tower.py"),
    Case("h-ok-ddp", "multigpu.py", ranks=2),
    Case("h-ok-ddp-speech", "speech_ddp.py", ranks=2),
    Case("h-ok-fsdp", "fsdp_encoder.py", ranks=2),
]

CASES = SLOW + RANKS + HUNG + DEAD + HEALTHY
