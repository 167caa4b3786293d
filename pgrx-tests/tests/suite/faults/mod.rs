//! Faults that other change capture tools have shipped.
