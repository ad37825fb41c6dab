// Package teams says who spends what. A series' team is its value of --team.label.
//
// Admission counts each team's admitted series exactly. This package estimates the rest,
// which are dropped or refused and so have no place there, and turns series into money.
package teams
