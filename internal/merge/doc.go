// Package merge keeps series that a rule gives the same labels from corrupting each
// other. Samples go in and samples come out; sending them is up to package sendqueue.
//
// A series that goes in is a source, and the labels that it leads to are an output.
// While an output has one source, that source is a passthrough series: it stays in
// its request, and only its last sample is noted. A second source turns the output
// into a group. A group is a table with a row for each source and a column for each
// merged series. Most have one column, but the parts of a classic histogram or
// summary share a group, so that they agree at every timestamp.
//
// A source's scrapes wait in its row until a slot of sample time, about one scrape
// interval wide, can close. That adds them to the columns, and emits a sample of each.
//
// The router makes groups, the filler puts samples into their rows, and the closer closes
// their slots. A row is known by its member, the id of its source as offered. A rise that
// comes too late for its slot is owed, and is paid into the next ones bit by bit.
//
// One move is always safe: a counter that starts again from 0 can't spike. It is
// used wherever exact continuity would take much code, as after a crash.
package merge
