// Package natsurl makes NATS URLs safe to show.
package natsurl

import "strings"

// Redact hides the passwords and tokens in a comma-separated list of NATS URLs,
// well-formed or not.
func Redact(urls string) string {
	last := strings.LastIndexByte(urls, '@')
	if last < 0 {
		return urls
	}
	// A password may hold commas and slashes, so all before the last host goes.
	scheme, _, found := strings.Cut(urls[:last], "://")
	if !found || strings.ContainsAny(scheme, ":@,") {
		return "xxxxx" + urls[last:]
	}
	return scheme + "://xxxxx" + urls[last:]
}
