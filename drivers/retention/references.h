#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "drivers/retention/expiry_sql.h"
#include "drivers/retention/schema_survey.h"

namespace ebbkeep::retention {

/// What deleting a table's rows would reach, through foreign keys, `delete_with` and `unlink`.
struct References {
  struct Node {
    Relation relation;
    /// The declarations that speak for its rows. A null one keeps them all.
    std::vector<std::shared_ptr<const Table>> keepers;
    bool has_triggers = false;  ///< On it or on one of its parts.
  };

  struct Link {
    ForeignKey key;  ///< It has no name when only the declaration describes it.
    std::size_t parent = 0;
    std::size_t child = 0;
    /// From the purged table to itself. Whatever its rule, a child goes before its parent or with it.
    bool self = false;
    bool listed = false;                  ///< In `delete_with`: ebbkeep deletes the children itself.
    std::optional<Relation> archive;      ///< Where it moves them.
    std::optional<std::string> unlinked;  ///< The column that `unlink` clears.
    /// Each child that holds a parent's value belongs to that row alone, so ebbkeep may find children by value.
    bool exact = false;
    bool guards = false;            ///< Its children are locked, since a kept row may be among or below them.
    bool pins = false;              ///< It guards, or leads to a key that forbids the delete.
    bool above_dependents = false;  ///< At some depth below its children, ebbkeep itself deletes or unlinks rows.

    /// Its children go with their parent.
    [[nodiscard]] bool followed() const { return (key.cascades() || listed) && !self && !unlinked; }
    [[nodiscard]] bool forbids() const { return key.forbids() && !listed && !unlinked; }
    /// Its children are deleted or updated with their parent.
    [[nodiscard]] bool changes_children() const { return !self && !forbids(); }
    /// ebbkeep itself deletes or unlinks its children, or rows below them.
    [[nodiscard]] bool leads_to_dependents() const { return listed || unlinked || above_dependents; }
    /// No key stops a locked parent from gaining children, whose own rows ebbkeep would not have seen to.
    [[nodiscard]] bool open_ended() const { return listed && key.name.empty() && (guards || above_dependents); }
  };

  std::vector<Node> nodes;  ///< The purged table first.
  std::vector<Link> links;  ///< Each after the first link that leads to its parent.
  std::shared_ptr<const Schema> schema;
  std::set<QualifiedName> archives;  ///< That the purge writes to.
  bool others_declared = false;
  bool locks_all = false;  ///< Some SQL reads other rows, which may be those of any table that is followed.

  [[nodiscard]] bool any(bool Link::*quality) const;
  /// Whether ebbkeep itself deletes or updates children.
  [[nodiscard]] bool has_dependents() const;
  [[nodiscard]] bool has_triggers() const;
  /// Whether `unlink` names a column of the node.
  [[nodiscard]] bool unlinks(std::size_t node) const;
  /// Whether deleting dependents can update the rows that they belong to, by a trigger or a key that leads back.
  [[nodiscard]] bool updates_parents() const;
  /// The other keys in `delete_with` by which a link's children can belong to a row that stays. Between two cascades
  /// the schema has decided that either parent takes the child.
  [[nodiscard]] std::vector<const Link*> other_owners(const Link& link) const;
  /// The links by which a row that a trigger attaches in the middle of a batch would let a cascade take a declared or
  /// an archived table's rows unseen.
  [[nodiscard]] std::vector<const Link*> exposed_links() const;
  /// The tables in `delete_with` that have an archive.
  [[nodiscard]] std::set<QualifiedName> archived_dependents() const;
  [[nodiscard]] bool is_archive(const QualifiedName& table) const { return archives.contains(table); }
};

/// Whether the rows of the node `to` go with those of `from`.
bool leads(const std::vector<References::Link>& links, std::size_t from, std::size_t to);

/// Throws Blocked when a dependent is declared wrongly, or when a delete could take rows that ebbkeep cannot judge or
/// would not archive.
References trace_references(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                            SchemaSurvey& survey);

}  // namespace ebbkeep::retention
