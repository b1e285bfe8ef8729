#pragma once
#include "client/formats/export/timeline/tracks.h"
#define lanes track_group
#define lane slice_track
#define lanes_free track_group_free
#define lanes_place track_group_place
