#pragma once
#include <cstdlib>
inline double knob(const char* name, double value) { const char* text = getenv(name); return text ? atof(text) : value; }
