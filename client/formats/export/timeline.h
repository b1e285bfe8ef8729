#pragma once
#include "client/formats/export/timeline/timeline.h"
