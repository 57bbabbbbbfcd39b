#pragma once
constexpr int COUNT = 64, FACTOR = 3;
