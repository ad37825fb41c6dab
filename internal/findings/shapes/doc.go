// Package shapes has only tests. They play explosions, and changes that are none,
// through a whole guard, and judge its findings and what its storage then holds.
package shapes
