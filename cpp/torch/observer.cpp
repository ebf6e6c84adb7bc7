// The one library that watches torch's operators, for every device. Each listener has a header,
// and its entry points here.
#include "observer.h"
