// As much of JSON Schema as docs/schemas/ uses. It is stricter in two ways: a keyword that it does
// not know is a fault, and so is a member that an object's `properties` do not describe.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "common/json.h"

namespace kvstress::test {

class Schema {
 public:
  explicit Schema(const std::string& name)
      : root_(read_json_file("docs/schemas/" + name + ".schema.json")) {}

  // One line a fault; empty if the text is valid.
  std::string faults(std::string_view text) const {
    return check(root_, parse_json(text, "output"), "$");
  }

 private:
  static bool has_type(const Json& value, const Json& type) {
    if (type.is_array()) {
      return std::any_of(type.begin(), type.end(),
                         [&](const Json& one) { return has_type(value, one); });
    }
    return type == "integer" ? value.is_number_integer() : type == value.type_name();
  }

  static bool obeys(const Json& value, const std::string& keyword, const Json& rule) {
    if (keyword == "type") return has_type(value, rule);
    if (keyword == "enum") return std::count(rule.begin(), rule.end(), value) > 0;
    if (keyword == "minimum") return !value.is_number() || value >= rule;
    if (keyword == "maximum") return !value.is_number() || value <= rule;
    if (keyword == "minLength") return value.get<std::string>().size() >= rule.get<size_t>();
    if (keyword == "required") {
      return !value.is_object() || std::all_of(rule.begin(), rule.end(), [&](const Json& key) {
        return value.contains(key.get<std::string>());
      });
    }
    const std::vector<std::string> handled_elsewhere = {
        "$schema", "$defs", "title", "description", "items", "properties", "additionalProperties"};
    return std::count(handled_elsewhere.begin(), handled_elsewhere.end(), keyword) > 0;
  }

  std::string check(const Json& schema, const Json& value, const std::string& path) const {
    if (schema.contains("$ref")) {
      const Json::json_pointer pointer(schema["$ref"].get<std::string>().substr(1));
      return check(root_.at(pointer), value, path);
    }
    std::string found;
    for (const auto& rule : schema.items()) {
      if (!obeys(value, rule.key(), rule.value())) found += path + " breaks " + rule.key() + "\n";
    }
    if (!value.is_structured()) return found;
    for (const auto& member : value.items()) {
      const std::string place = path + "/" + member.key();
      const char* general = value.is_array() ? "items" : "additionalProperties";
      if (schema.contains(general)) {
        found += check(schema[general], member.value(), place);
      } else if (schema.contains("properties")) {
        found += schema["properties"].contains(member.key())
                     ? check(schema["properties"][member.key()], member.value(), place)
                     : place + " is not described\n";
      }
    }
    return found;
  }

  Json root_;
};

}  // namespace kvstress::test
