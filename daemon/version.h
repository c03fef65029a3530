#pragma once

namespace ebbkeep {

const char* version();

}  // namespace ebbkeep
