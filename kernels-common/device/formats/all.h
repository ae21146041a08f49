// Every format.
#pragma once

#include "floats.h"
#include "iq4_nl.h"
#include "iq4_xs.h"
#include "q4_0.h"
#include "q4_1.h"
#include "q4_k.h"
#include "q5_0.h"
#include "q5_1.h"
#include "q5_k.h"
#include "q6_k.h"
#include "q8_0.h"
