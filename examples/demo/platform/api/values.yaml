image: example.test/api:1
