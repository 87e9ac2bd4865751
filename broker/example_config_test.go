package broker_test

import (
	"fmt"

	"github.com/holdfast/holdfast/broker"
)

func ExampleConfig_Check() {
	config := broker.Config{
		Name: "n1",
		Dir:  "data",
		Members: []broker.Member{
			{Name: "n1", Address: "127.0.0.1:6221"},
			{Name: "n2", Address: "127.0.0.1:6222"},
		},
		Replicas: 3,
	}
	fmt.Println(config.Check())
	// Output: Config.Replicas is 3, and must be 1 to 2, the number of members
}
