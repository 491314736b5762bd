// A function on aws-lambda-go. It answers with its count of requests.
package main

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
)

var (
	counter atomic.Int64
	kept    [4][]byte
)

// Goroutines, timers, a growing heap and a collection, as real handlers have.
func handler() (int64, error) {
	var workers sync.WaitGroup
	for index := range kept {
		workers.Add(1)
		go func(index int) {
			defer workers.Done()
			kept[index] = make([]byte, 2<<20)
			time.Sleep(time.Millisecond)
		}(index)
	}
	workers.Wait()
	runtime.GC()
	return counter.Add(1), nil
}

func main() {
	lambda.Start(handler)
}
