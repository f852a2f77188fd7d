//! The JSON Schema of the project file, for editors.

use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::MAX_NAME_LENGTH;
use super::file::{BuildKeys, ProjectFile, ServiceKeys};
use super::resources::{DOUBTFUL_BARE_MEMORY, MAX_CPUS, MAX_DISK, MIN_DISK, MIN_MEMORY};
use super::rules::{self, Form};
use crate::catalog::Catalog;
use crate::size::Bytes;

pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    // The derived defaults are only Rust's empty values; the real ones come from the user's settings.
    let settings = settings.with_transform(RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default"))));
    let mut schema = settings.into_generator().into_root_schema_for::<ProjectFile>().to_value();
    schema["type"] = json!(["object", "null"]);
    schema["patternProperties"] = json!({"^x-": {"description": "Ignored: a place for YAML anchors."}});
    schema
}

pub(super) fn name(_: &mut SchemaGenerator) -> Schema {
    let pattern = "^[a-z0-9]+(-[a-z0-9]+)*$";
    json_schema!({"type": ["string", "integer", "null"], "pattern": pattern, "maxLength": MAX_NAME_LENGTH})
}

pub(super) fn base(_: &mut SchemaGenerator) -> Schema {
    built_in_or_own(Catalog::builtin().base_names())
}

pub(super) fn from(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [text(&rules::IMAGE), generator.subschema_for::<BuildKeys>()]})
}

pub(super) fn args(_: &mut SchemaGenerator) -> Schema {
    map_of(json!({rules::VAR_NAME.pattern: scalar()}))
}

pub(super) fn shape(_: &mut SchemaGenerator) -> Schema {
    built_in_or_own(super::built_in_shapes().into_keys().collect())
}

pub(super) fn repo(_: &mut SchemaGenerator) -> Schema {
    text(&rules::REPO)
}

pub(super) fn packs(_: &mut SchemaGenerator) -> Schema {
    list_of(built_in_or_own(Catalog::builtin().pack_names()))
}

pub(super) fn tools(_: &mut SchemaGenerator) -> Schema {
    let version = json!({"type": ["string", "number", "null"], "pattern": rules::TOOL_VERSION.pattern});
    map_of(json!({rules::TOOL_NAME.pattern: version}))
}

pub(super) fn apt(_: &mut SchemaGenerator) -> Schema {
    list_of(text(&rules::APT_NAME))
}

pub(super) fn cpus(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["integer", "string", "null"], "minimum": 1, "maximum": MAX_CPUS, "pattern": "^[1-9][0-9]*$"})
}

pub(super) fn memory(_: &mut SchemaGenerator) -> Schema {
    size(MIN_MEMORY, "exclusiveMaximum", DOUBTFUL_BARE_MEMORY)
}

pub(super) fn disk(_: &mut SchemaGenerator) -> Schema {
    size(MIN_DISK, "maximum", MAX_DISK)
}

pub(super) fn vars(_: &mut SchemaGenerator) -> Schema {
    map_of(json!({rules::RESERVED_VAR_PATTERN: false, rules::VAR_NAME.pattern: scalar()}))
}

pub(super) fn secrets(_: &mut SchemaGenerator) -> Schema {
    list_of(var_name())
}

pub(super) fn allow(_: &mut SchemaGenerator) -> Schema {
    let catalog = Catalog::builtin();
    let packs = catalog.pack_names().into_iter().filter_map(|name| catalog.pack(&name).ok());
    let presets: BTreeSet<String> =
        packs.filter_map(|pack| pack.manifest.preset).chain(catalog.service_presets()).collect();
    list_of(json_schema!({"anyOf": [{"enum": presets}, text(&rules::ALLOW_RULE)]}))
}

pub(super) fn ports(_: &mut SchemaGenerator) -> Schema {
    let pattern = "^[1-9][0-9]{0,4}( *: *[1-9][0-9]{0,4})?$";
    list_of(
        json_schema!({"type": ["integer", "string", "null"], "minimum": 1, "maximum": u16::MAX, "pattern": pattern}),
    )
}

pub(super) fn script(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [scalar(), list_of(scalar())]})
}

pub(super) fn path(_: &mut SchemaGenerator) -> Schema {
    list_of(text(&rules::PATH_FOLDER))
}

pub(super) fn services(generator: &mut SchemaGenerator) -> Schema {
    let forms = json!({"anyOf": [generator.subschema_for::<ServiceKeys>(), scalar(), list_of(scalar())]});
    map_of(json!({rules::SERVICE_NAME.pattern: forms}))
}

pub(super) fn service_names(_: &mut SchemaGenerator) -> Schema {
    list_of(text(&rules::SERVICE_NAME))
}

pub(super) fn restart(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": ["on-failure", "always", "never", null]})
}

pub(super) fn any_scalar(_: &mut SchemaGenerator) -> Schema {
    scalar()
}

pub(super) fn plugins(_: &mut SchemaGenerator) -> Schema {
    list_of(text(&rules::PLUGIN))
}

fn scalar() -> Schema {
    json_schema!({"type": ["string", "number", "boolean", "null"]})
}

fn text(form: &Form) -> Schema {
    json_schema!({"type": ["string", "null"], "pattern": form.pattern})
}

fn list_of(item: Schema) -> Schema {
    json_schema!({"type": ["array", "null"], "items": item})
}

fn var_name() -> Schema {
    json_schema!({"allOf": [text(&rules::VAR_NAME)], "not": {"type": "string", "pattern": rules::RESERVED_VAR_PATTERN}})
}

/// Not with `propertyNames`, which `yaml-language-server` checks before it applies `<<`.
fn map_of(values_by_pattern: Value) -> Schema {
    json_schema!({"type": ["object", "null"], "patternProperties": values_by_pattern, "additionalProperties": false})
}

/// Editors complete from the first branch.
fn built_in_or_own(names: BTreeSet<String>) -> Schema {
    json_schema!({"anyOf": [{"enum": names}, {"type": ["string", "null"], "pattern": "^[^./][^/]*$"}]})
}

fn size(min: Bytes, max_keyword: &str, max: Bytes) -> Schema {
    let in_gib = |size: Bytes| size.0 as f64 / Bytes::gib(1).0 as f64;
    let pattern = r"^\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*([KMGTkmgt][Ii]?)?[Bb]?\s*$";
    json_schema!({"type": ["number", "string", "null"], "minimum": in_gib(min), max_keyword: in_gib(max), "pattern": pattern})
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::project::load::tests::{cases, load_text};
    use crate::yaml::as_an_editor_reads;

    #[test]
    fn the_kept_schema_is_current() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("schema/project.schema.json");
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(&path, format!("{:#}\n", schema())).unwrap();
        }
        let kept: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert!(kept == schema(), "the schema is stale: run `UPDATE_SCHEMA=1 cargo test kept_schema`");
        assert!(jsonschema::draft7::meta::is_valid(&kept));
    }

    #[test]
    fn the_schema_and_load_agree() {
        let validator = jsonschema::draft7::new(&schema()).unwrap();
        for (fixture, valid) in [("every-key.yaml", true), ("valid.yaml", true), ("invalid.yaml", false)] {
            for case in cases(fixture) {
                assert_eq!(validator.is_valid(&as_an_editor_reads(&case)), valid, "the schema, on:\n{case}");
                assert_eq!(load_text(&case).is_ok(), valid, "load, on:\n{case}");
            }
        }
        let catalog = Catalog::builtin();
        for name in catalog.recipe_names() {
            assert!(validator.is_valid(&as_an_editor_reads(&catalog.recipe(&name).unwrap().text)), "{name}");
        }
        assert!(validator.is_valid(&json!({"base": "my-base", "packs": ["my-pack"]})));
    }

    #[test]
    fn every_key_has_a_description_and_an_example_that_loads() {
        fn assert_described(schema: &Value) {
            for (key, property) in schema["properties"].as_object().into_iter().flatten() {
                assert!(property["description"].is_string(), "{key}");
                assert!(jsonschema::draft7::is_valid(property, &property["examples"][0]), "{key}");
                assert!(!property["examples"][0].is_null(), "{key}");
                assert_described(property);
                assert_described(&property["items"]);
            }
        }
        let schema = schema();
        assert_described(&schema);
        for (key, property) in schema["properties"].as_object().unwrap() {
            assert!(load_text(json!({key: property["examples"][0]}).to_string()).is_ok(), "{key}");
        }
    }
}
