/* The names of the frames of a sampled stack that are no function's. Their file is empty. */
#pragma once

#define FRAMES_LEFT_OUT_NAME "(frames left out)"

/* Innermost, in a thread whose calls were too brief to be caught. */
#define SHORT_CALLS_NAME "(short calls)"

/* Innermost, in the thread that was collecting. */
#define GARBAGE_COLLECTION_NAME "(garbage collection)"
