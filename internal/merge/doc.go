// Package merge keeps series that a rule gives the same labels from corrupting each other.
//
// A source that coincides with no other is lone: it passes, and only its last sample is
// kept. A second source turns the output into a group. A group is a table with a row for
// each source and a column for each output. Most have one column, but the parts of a
// classic histogram or summary share a group, so that they share every decision.
//
// Samples wait in their group until a slot of sample time, about one scrape wide, can
// close. That folds them into the columns' totals, and puts one sample of each column into
// the outbox of the group's lane: its credentials and replica.
package merge
