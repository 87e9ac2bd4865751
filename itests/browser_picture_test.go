//go:build browser

package itests

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

var picturePath = flag.String("picture", "", "write the README's picture of the status page to this file")

// TestBrowserPicture runs some made-up traffic for as long as the page's graphs span.
func TestBrowserPicture(t *testing.T) {
	if *picturePath == "" {
		t.Skip("give -picture FILE")
	}
	c := Start(t, 3, Partitions(4))
	c.createIdleQueues("tenant-%03d", 294)
	for _, name := range []string{"webhooks", "reports", "orders", "emails", "search-index"} {
		c.CreateQueue(name, "")
	}
	c.CreateQueue("thumbnails", `{"max_messages":1000}`)
	c.Fill("webhooks", "hook", 40, 900)
	c.reject("webhooks", wire.DefaultGroup, 40, "the card was declined")
	c.MustAdmin(wire.OpGroupPause, "", nil, "reports", wire.DefaultGroup)

	page := startChromium(t)
	b := &browsers{t, map[string]tab{"chromium": page}}
	b.resize(screen{1280, 515})
	b.open("http://" + c.Nodes[0].HTTP + "/")
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for second := range 120 {
		<-ticker.C
		for queue, count := range map[string]int{"thumbnails": 8, "reports": 2, "orders": 60 + second%7, "emails": 12, "webhooks": 5} {
			c.Fill(queue, fmt.Sprint(second), count, 900)
		}
		for queue, period := range map[string]int{"orders": 9, "emails": 35, "webhooks": 14} {
			if second%period == 0 {
				c.Drain(queue, wire.DefaultGroup)
			}
		}
	}
	b.await(`text("#verdict") == "Healthy" && text("#queue-total").startsWith("3 of 300")`)
	require.NoError(t, os.WriteFile(*picturePath, withFewColours(t, page.picture()), 0o600))
}

// withFewColours makes a PNG smaller by keeping only its 256 commonest colours.
func withFewColours(t *testing.T, encoded []byte) []byte {
	full, err := png.Decode(bytes.NewReader(encoded))
	require.NoError(t, err)
	uses := map[color.Color]int{}
	for y := range full.Bounds().Dy() {
		for x := range full.Bounds().Dx() {
			uses[full.At(x, y)]++
		}
	}
	colours := slices.SortedFunc(maps.Keys(uses), func(a, b color.Color) int { return cmp.Compare(uses[b], uses[a]) })
	reduced := image.NewPaletted(full.Bounds(), colours[:min(len(colours), 256)])
	draw.Draw(reduced, full.Bounds(), full, image.Point{}, draw.Src)
	var out bytes.Buffer
	require.NoError(t, (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(&out, reduced))
	return out.Bytes()
}
