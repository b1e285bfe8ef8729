#include "client/profctl/control/session_facts.h"
