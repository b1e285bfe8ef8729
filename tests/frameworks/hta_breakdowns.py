"""hta_breakdowns.py FOLDER [--all]: prints what HolisticTraceAnalysis makes of its traces, as JSON.

It leaves out the last step, unless --all is given.
"""

import json
import sys

from hta.trace_analysis import TraceAnalysis


def rows(table):
    return sorted(json.loads(table.to_json(orient="records")), key=str)


analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step="--all" in sys.argv)
kinds, kernels = analysis.get_gpu_kernel_breakdown(
    visualize=False, duration_ratio=1, num_kernels=1000
)
answer = {
    "temporal": rows(analysis.get_temporal_breakdown(visualize=False)),
    "overlap": rows(analysis.get_comm_comp_overlap(visualize=False)),
    "kinds": rows(kinds),
    "kernels": rows(kernels),
    "steps": {rank: analysis.t.get_iterations(rank) for rank in analysis.t.traces},
}
print(json.dumps(answer, default=int))
