package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
)

// members is a flag's value: name=address pairs, or bare names, between commas.
type members []broker.Member

func (m *members) Set(text string) error {
	var parsed members
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		name, address, _ := strings.Cut(entry, "=")
		member := broker.Member{Name: cluster.NodeID(strings.TrimSpace(name)), Address: strings.TrimSpace(address)}
		if err := member.Name.Validate(); err != nil {
			return fmt.Errorf("%w; write members as n1=host:port,n2=host:port", err)
		}
		parsed = append(parsed, member)
	}
	*m = parsed
	return nil
}

func (m *members) String() string {
	var entries []string
	for _, member := range *m {
		entry := string(member.Name)
		if member.Address != "" {
			entry += "=" + member.Address
		}
		entries = append(entries, entry)
	}
	return strings.Join(entries, ",")
}

func (*members) Type() string { return "list" }

// choice is a flag's value: one of a few words, in any letter case.
type choice struct {
	chosen  string
	allowed []string
}

func (c *choice) Set(text string) error {
	word := strings.ToLower(text)
	if !slices.Contains(c.allowed, word) {
		return fmt.Errorf("%.40q is not one of %s", text, strings.Join(c.allowed, ", "))
	}
	c.chosen = word
	return nil
}

func (c *choice) String() string { return c.chosen }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }
