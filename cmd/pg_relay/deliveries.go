package main

import "pg_relay/actors/dispatch"

// handlers returns what carries out each action type that is not SQL. It logs its own errors.
func (d *daemon) handlers() (map[string]dispatch.Handler, error) {
	return map[string]dispatch.Handler{}, nil
}
