/* All of HCCP that the drop-in has. */
#ifndef JUMAR_HCCP_HCCP_H
#define JUMAR_HCCP_HCCP_H

#include "hccp_ccu.h"
#include "hccp_roce.h"
#include "hccp_ub.h"

#endif
