/* The `worth` of a stretch that history keeps whole. The least goes first. */
#pragma once

/* A sample's is how rare it is, from 1. */
enum {
    WORTH_OF_COMMON = 0, /* of what would be unusual, if it did not happen all the time */
    WORTH_OF_UNUSUAL = 100,
    WORTH_OF_FAILURE = 300,
    WORTH_OF_LATEST = 400, /* they take the detail's room, and do not compete with the others */
};
