package schedule

import (
	"fmt"
	"sync"
	"time"
)

// maxZones is more than the world has. A zone can be spelt in more ways, and those beyond are loaded for each use.
const maxZones = 1024

// zones keeps those that have been loaded, since that reads a file.
var zones = struct {
	sync.Mutex
	byName map[string]*time.Location
}{byName: map[string]*time.Location{"": time.UTC}}

func loadZone(name string) (*time.Location, error) {
	zones.Lock()
	defer zones.Unlock()
	if zone := zones.byName[name]; zone != nil {
		return zone, nil
	}
	zone, err := time.LoadLocation(name)
	// Local would be each primary's own.
	if err != nil || zone == time.Local {
		return nil, fmt.Errorf(`%.100q %w; give a name such as "Europe/Paris" or "UTC"`, name, ErrTimeZone)
	}
	if len(zones.byName) < maxZones {
		zones.byName[name] = zone
	}
	return zone, nil
}
