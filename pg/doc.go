// Package pg is the only way to the database: connecting, telling errors apart, and one method for
// each SQL function that the Processor calls.
//
// A Conn has one user at a time, but anyone may Close it. Every error that calls for a new
// connection is a *LostError.
package pg
