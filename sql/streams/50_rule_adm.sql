CREATE FUNCTION cdc_rule_adm.create_rule(
    rule_name text,
    condition text,
    evaluation_context text DEFAULT NULL,
    action_context text DEFAULT NULL,
    rule_comment text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_rule';
COMMENT ON FUNCTION cdc_rule_adm.create_rule IS 'creates a rule';

CREATE FUNCTION cdc_rule_adm.alter_rule(
    rule_name text,
    condition text DEFAULT NULL,
    evaluation_context text DEFAULT NULL,
    remove_evaluation_context boolean DEFAULT false,
    action_context text DEFAULT NULL,
    remove_action_context boolean DEFAULT false,
    rule_comment text DEFAULT NULL,
    remove_rule_comment boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_rule';
COMMENT ON FUNCTION cdc_rule_adm.alter_rule IS 'changes a rule, for all who use it';

CREATE FUNCTION cdc_rule_adm.drop_rule(rule_name text, force boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_rule';
COMMENT ON FUNCTION cdc_rule_adm.drop_rule IS 'drops a rule';

CREATE FUNCTION cdc_rule_adm.create_rule_set(
    rule_set_name text,
    evaluation_context text DEFAULT NULL,
    rule_set_comment text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_rule_set';
COMMENT ON FUNCTION cdc_rule_adm.create_rule_set IS 'creates an empty rule set';

CREATE FUNCTION cdc_rule_adm.drop_rule_set(
    rule_set_name text,
    delete_rules boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_rule_set';
COMMENT ON FUNCTION cdc_rule_adm.drop_rule_set IS 'drops a rule set that no process uses';

CREATE FUNCTION cdc_rule_adm.add_rule(
    rule_name text,
    rule_set_name text,
    evaluation_context text DEFAULT NULL,
    rule_comment text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_rule';
COMMENT ON FUNCTION cdc_rule_adm.add_rule IS 'puts a rule in a rule set';

CREATE FUNCTION cdc_rule_adm.remove_rule(
    rule_name text,
    rule_set_name text,
    evaluation_context text DEFAULT NULL,
    all_evaluation_contexts boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_remove_rule_from_set';
COMMENT ON FUNCTION cdc_rule_adm.remove_rule IS 'takes a rule out of a rule set';
