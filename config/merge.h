#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/settings.h"

// What each key means, and how later layers override earlier ones.
namespace ebbkeep::conf {

/// What every declaration has while the layers are merged.
struct Draft {
  Section written;
  bool enabled = true;
  bool sound = true;  ///< Every key was understood, so what is missing or contradictory is no echo of an earlier error.
};

struct TableDraft : Draft {
  TableDeclaration declared;  ///< Without the next two, until the layers are merged.
  std::vector<RetentionRule> rules;
  TimeFormat format;
};

struct AggregateDraft : Draft {
  AggregateDeclaration declared;
  AggregateDefinition definition;
  TimeDeclaration time;  ///< Of the table at the root of its sources, whose unit and zone its buckets have.
};

struct Merged {
  Config config;  ///< Without its tables and aggregates.
  Draft database;
  Draft daemon;
  Draft limits;
  Draft queue;
  Draft s3;
  std::map<std::string, TableDraft> patterns;
  std::map<std::string, TableDraft> tables;
  std::map<std::string, AggregateDraft> aggregates;
};

/// Applies the defaults and then each section in turn. Every value is checked, even one that a later layer overrides.
Merged merge(const std::vector<Section>& sections, Remarks& remarks);

}  // namespace ebbkeep::conf
