package config

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

const variablePrefix = "HOLDFAST_"

func variableOf(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

var (
	// ofOtherCommands matches what the client commands read, and what "holdfast work" gives its jobs.
	ofOtherCommands = regexp.MustCompile(`^HOLDFAST_(SERVER|INBOX_PREFIX|TIMEOUT|QUEUE|GROUP|SEQ|DELIVERIES|TIME|SUBJECT|KEY|ID|HEADER_.*)=`)
	// ofServiceLinks matches what Kubernetes and Docker set for a service whose name starts with holdfast.
	ofServiceLinks = regexp.MustCompile(`^HOLDFAST(_\w+)?_((SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)=|PORT=(tcp|udp|sctp)://)`)
)

// UnknownVariables names the HOLDFAST_ variables of an environment that nothing reads. Those that
// resemble a setting are misspelt. The others may be the operator's own. It shows no value.
func (n *Node) UnknownVariables(environment []string) (misspelt, others []error) {
	known := NewNode()
	natsConfig, _ := os.ReadFile(n.config.NATSConfig) // if it is named and missing, the node says so
	for _, entry := range slices.Sorted(slices.Values(environment)) {
		name, value, _ := strings.Cut(entry, "=")
		key, ours := strings.CutPrefix(keyOf(name), keyOf(variablePrefix))
		switch {
		case !ours, value == "":
		case name == variableOf(key) && credentialFlags().Lookup(key) != nil && n.config.NATS == "":
			others = append(others, fmt.Errorf("the variable %s is for client commands and --nats; the embedded server has its TLS and users from --nats-config", name))
		case known.Flags.Lookup(key) != nil && name == variableOf(key):
		case ofOtherCommands.MatchString(entry), ofServiceLinks.MatchString(entry), strings.Contains(string(natsConfig), "$"+name):
		case resembles(key, known.nearest(key)):
			misspelt = append(misspelt, fmt.Errorf("the variable %.80q is not a setting; did you mean %s?", name, variableOf(known.nearest(key))))
		default:
			others = append(others, fmt.Errorf("the variable %.80q is not a setting, and is ignored", name))
		}
	}
	return misspelt, others
}

// resembles reports whether key is a few edits from a setting's name, is that name cut short, or is
// it with another word in front.
func resembles(key, name string) bool {
	return distance(key, name) <= 2 || strings.HasPrefix(name, key+"-") || strings.HasSuffix(key, "-"+name)
}
