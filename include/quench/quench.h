// All of quench's C++ interface. Failures throw quench::Error, or std::bad_alloc.
#pragma once

#include "quench/compile.h"
#include "quench/data.h"
#include "quench/error.h"
#include "quench/explain.h"
#include "quench/export.h"
#include "quench/files.h"
#include "quench/generate.h"
#include "quench/measure.h"
#include "quench/model.h"
#include "quench/polling.h"
#include "quench/profile.h"
#include "quench/search.h"
#include "quench/sources.h"
#include "quench/tensor.h"
#include "quench/text.h"
