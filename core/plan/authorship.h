#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"
#include "core/plan/plan.h"

// Whose declaration is in force, so that two processes with different files do not undo each other's work.
namespace ebbkeep {

/// A short, stable digest of any canonical text, and of what a table's declaration asks of the database.
std::string fingerprint(std::string_view canonical_text);
std::string fingerprint(const TableDeclaration& declaration);

/// Whether the declaration with fingerprint `mine` has been replaced by the record's author: from another file after
/// it had been in force, or from the same file after this process read it. Reads only the record's author fields.
bool superseded(const Record& record, const std::string& mine, const Config& config, const Server& server);
/// Says so in that declaration's plan, if it has steps.
void mark_superseded(Plan& plan, const Record& record, const std::string& mine, const Config& config,
                     const Server& server);

/// Makes `mine` the record's author, remembering the one before.
void sign(Record& record, const std::string& mine, const Config& config);

}  // namespace ebbkeep
