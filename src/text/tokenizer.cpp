#include "text/token.h"
