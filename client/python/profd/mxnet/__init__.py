"""`from profd.mxnet import profiler` replaces `mx.profiler`."""
