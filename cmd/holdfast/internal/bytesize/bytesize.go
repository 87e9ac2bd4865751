// Package bytesize reads and writes amounts of bytes as people type them.
package bytesize

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Size is a number of bytes, and a flag's value.
type Size int64

// Parse reads sizes such as "4096", "10GB" and "1.5 GiB". KB is 1000 bytes and
// KiB is 1024, in any letter case, and the B may be left out.
func Parse(text string) (Size, error) {
	pattern := regexp.MustCompile(`^(\d{1,19}(?:\.\d{1,9})?)[\s\p{Zs}]*(?:([kmgtp])(i?))?b?$`)
	parts := pattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%.40q is not a size such as 4096, 10GB or 1.5 GiB", text)
	}
	amount, _ := new(big.Rat).SetString(parts[1])
	if parts[2] == "" && !amount.IsInt() {
		return 0, fmt.Errorf("%q is not a whole number of bytes; give a unit such as GiB", text)
	}
	if parts[2] != "" {
		step := big.NewRat(1000, 1)
		if parts[3] != "" {
			step = big.NewRat(1024, 1)
		}
		for range strings.Index("kmgtp", parts[2]) + 1 {
			amount.Mul(amount, step)
		}
	}
	whole := new(big.Int).Quo(amount.Num(), amount.Denom())
	if !whole.IsInt64() {
		return 0, fmt.Errorf("%q is too large a size", text)
	}
	return Size(whole.Int64()), nil
}

// String is exact: it uses the largest unit that divides the size.
func (s Size) String() string {
	for _, unit := range []struct {
		name string
		size Size
	}{{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"KB", 1e3}} {
		if s != 0 && s%unit.size == 0 {
			return strconv.FormatInt(int64(s/unit.size), 10) + unit.name
		}
	}
	return strconv.FormatInt(int64(s), 10)
}

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	parsed, err := Parse(text)
	if err == nil {
		*s = parsed
	}
	return err
}

// Type implements pflag.Value.
func (*Size) Type() string { return "size" }
