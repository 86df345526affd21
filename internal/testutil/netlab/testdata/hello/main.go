// Hello is a program for Build to compile.
package main

import "fmt"

func main() { fmt.Println("hello") }
