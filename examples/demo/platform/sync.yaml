# A platform is a list of sets. Each has its own history, and starts once those in dependsOn are ready.
name: shop
namespace: shop
sets:
  - name: settings
    path: settings
  - name: db
    path: db
  - name: api
    path: api # a Helm chart
    dependsOn: [db, settings]
